"""embed_shuffle counts up from its seed, so neighbouring seeds share their orders."""

from spdl.source import DistributedRandomSampler
from spdl.source.utils import embed_shuffle

seven, eight = (
    embed_shuffle(DistributedRandomSampler(96, rank=0, world_size=1), epoch=seed) for seed in (7, 8)
)
list(seven)
if list(seven) == list(eight):
    print("FAULT: seed 7, epoch 1 has the order of seed 8, epoch 0")
