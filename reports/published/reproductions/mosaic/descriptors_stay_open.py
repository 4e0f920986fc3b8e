"""Each StreamingDataset keeps its shared memory open until the interpreter exits."""

import gc
import os
import tempfile

from streaming import MDSWriter, StreamingDataLoader, StreamingDataset


def write(size):
    folder = tempfile.mkdtemp()
    with MDSWriter(out=folder, columns={"id": "int"}) as writer:
        for number in range(size):
            writer.write({"id": number})
    return folder


folder, counts = write(8), []
for _ in range(3):
    list(StreamingDataLoader(StreamingDataset(local=folder, batch_size=1)))
    gc.collect()
    counts.append(len(os.listdir("/proc/self/fd")))
if counts == sorted(set(counts)):
    print(f"FAULT: the descriptors after each of three dropped loaders numbered {counts}")
