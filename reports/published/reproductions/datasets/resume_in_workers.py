"""A shuffled stream that is resumed in workers can raise IndexError while it loads its state."""

from itertools import islice

from datasets import Dataset
from torchdata.stateful_dataloader import StatefulDataLoader


def build():
    stream = Dataset.from_dict({"id": range(47)}).to_iterable_dataset(num_shards=24).shuffle(seed=7)
    stream.set_epoch(1)
    return StatefulDataLoader(stream, None, num_workers=3, multiprocessing_context="fork")


for steps in (5, 17, 30):
    old, new = build(), build()
    list(islice(old, steps))
    new.load_state_dict(old.state_dict())
    try:
        list(new)
    except IndexError as error:
        print(f"FAULT: resumed after {steps} steps, it raised {str(error).strip().splitlines()[-1]}")
        break
