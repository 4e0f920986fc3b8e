"""A StopIteration from __getitem__ makes a StreamingDataset wait for ever for its own threads."""

import os
import signal
import tempfile

from streaming import MDSWriter, StreamingDataLoader, StreamingDataset


def write(size):
    folder = tempfile.mkdtemp()
    with MDSWriter(out=folder, columns={"id": "int"}) as writer:
        for number in range(size):
            writer.write({"id": number})
    return folder


class Transformed(StreamingDataset):
    def __getitem__(self, index):
        if index == 5:
            signal.alarm(15)
            raise StopIteration
        return super().__getitem__(index)


def hung(*_):
    print("FAULT: 15 s on, the epoch had neither ended nor raised", flush=True)
    os._exit(1)


signal.signal(signal.SIGALRM, hung)
list(StreamingDataLoader(Transformed(local=write(24), batch_size=1)))
