"""Streaming fixes the order of samples, but not what a transform draws from the global generators."""

import random
import tempfile

from streaming import MDSWriter, StreamingDataLoader, StreamingDataset


def write(size):
    folder = tempfile.mkdtemp()
    with MDSWriter(out=folder, columns={"id": "int"}) as writer:
        for number in range(size):
            writer.write({"id": number})
    return folder


class Noisy(StreamingDataset):
    def __getitem__(self, index):
        return super().__getitem__(index) | {"noise": random.random()}


def build(workers=0):
    random.seed(7)
    return StreamingDataLoader(Noisy(local=folder, batch_size=1), num_workers=workers)


def noise(batches):
    return [float(batch["noise"]) for batch in batches]


folder = write(8)
loader = build()
batches = iter(loader)
next(batches)
state = loader.state_dict()
rest = noise(batches)
resumed = build()
resumed.load_state_dict(state)
if noise(resumed) != rest != noise(build(workers=1))[1:]:
    print("FAULT: the draws were others after a resume, and others with a worker")
