"""DataLoaders of every kind, stopped in mid-epoch.

`python -m tests.compatibility.dataloaders` adds the loaders that the sample of this version lacks.
"""

import json
from functools import partial
from itertools import islice
from pathlib import Path

from torch.utils.data import DistributedSampler

from dataloader2 import DataLoader
from dataloader2._frontends.dataloader.position import VERSION
from tests.dropin import data
from tests.dropin.cases import Case

SAMPLES = Path(__file__).with_name("dataloader_states")
RESIZED = "after a resize"


def sharded(world_size=3):
    dataset = data.Indexed(40)
    return DataLoader(dataset, 2, sampler=DistributedSampler(dataset, world_size, 0))


def of_case(**fields):
    return partial(Case(size=30, **fields).build, DataLoader)


LOADERS = {
    "workers": of_case(draws=("random", "normal", "torch"), persistent=True),
    "no workers": of_case(workers=0, sampler="eager", generator=True),
    "a stream": of_case(kind="stream", draws=("numpy",)),
    "a stream with a state": lambda: DataLoader(data.Counting(30), 3, num_workers=2),
    "a sampler with a state": lambda: DataLoader(data.Indexed(30), 3, sampler=data.CountingSampler(30)),
    RESIZED: sharded,
}


def going_on(batches, loader):
    """The rest of this epoch and the start of the next, as JSON holds them."""
    following = [*batches, *islice(loader, 2)]
    return [[data.ids_of(batch), [each.tolist() for each in batch["numbers"]]] for batch in following]


def sample_of(name):
    data.seed_all(1)
    loader = LOADERS[name]()
    if name == RESIZED:
        list(islice(earlier := sharded(2), 3))
        loader.load_state_dict(earlier.state_dict())
    list(islice(batches := iter(loader), 3))
    return {"loader": name, "state": loader.state_dict(), "follows": going_on(batches, loader)}


if __name__ == "__main__":
    path = SAMPLES / f"version-{VERSION}.jsonl"
    stored = {json.loads(line)["loader"] for line in path.open()} if path.exists() else set()
    with path.open("a") as file:
        for name in (name for name in LOADERS if name not in stored):
            print(json.dumps(sample_of(name)), file=file, flush=True)
