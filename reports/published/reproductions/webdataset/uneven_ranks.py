"""Ranks get whole tar files, so their shares and their steps differ."""

import os
import tempfile

import webdataset as wds

folder = tempfile.mkdtemp()
files = [f"{folder}/{index}.tar" for index in range(3)]
for path in files:
    with wds.TarWriter(path) as writer:
        for number in range(4):
            writer.write({"__key__": str(number), "cls": number})
sizes = []
for rank in "01":
    os.environ.update(RANK=rank, WORLD_SIZE="2")
    sizes.append(len(list(wds.WebDataset(files, shardshuffle=False, nodesplitter=wds.split_by_node))))
if sizes[0] != sizes[1]:
    print(f"FAULT: of 12 samples, the ranks got {sizes}")
