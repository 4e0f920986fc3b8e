"""Until its first step, a resumed stream gives the state of the epoch's start, so samples come twice."""

from itertools import islice

from datasets import Dataset


def build(size=24, seed=7):
    return Dataset.from_dict({"id": range(size)}).to_iterable_dataset(num_shards=24).shuffle(seed=seed)


state, seen = None, []
for steps in (1, 2, 0, None):
    stream = build()
    if state is not None:
        stream.load_state_dict(state)
    seen += [row["id"] for row in islice(stream, steps)]
    state = stream.state_dict()
if len(seen) > len(set(seen)):
    print(f"FAULT: the epoch held {sorted(seen)}")
