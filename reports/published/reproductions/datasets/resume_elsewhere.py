"""A stream accepts a state of another seed, of none, or of other data, and loses samples."""

from itertools import islice

from datasets import Dataset


def build(size=48, seed=7):
    return Dataset.from_dict({"id": range(size)}).to_iterable_dataset(num_shards=24).shuffle(seed=seed)


changes = {
    "another seed": (build(), build(seed=8)),
    "no seed": (build(seed=None), build(seed=None)),
    "more data": (build(), build(size=60)),
}
for change, (old, new) in changes.items():
    seen = [row["id"] for row in islice(old, 24)]
    new.load_state_dict(old.state_dict())
    if lost := sorted(set(range(48)) - {*seen, *(row["id"] for row in new)}):
        print(f"FAULT: resumed with {change}, the epoch ended with no error and without {lost}")
