"""A resume loses what the shuffle buffer held, as the documentation says."""

from itertools import islice

from datasets import Dataset


def build(size=2400, seed=7):
    return Dataset.from_dict({"id": range(size)}).to_iterable_dataset(num_shards=24).shuffle(seed=seed)


old, new = build(), build()
seen = [row["id"] for row in islice(old, 600)]
new.load_state_dict(old.state_dict())
seen += [row["id"] for row in new]
if len(set(seen)) < 2400:
    print(f"FAULT: resumed after 600 samples, the epoch held {len(set(seen))} of 2400")
