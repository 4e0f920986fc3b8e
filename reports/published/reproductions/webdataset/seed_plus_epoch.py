"""detshuffle adds the epoch to the seed, so neighbouring seeds share their orders."""

import webdataset as wds

seven, eight = (wds.DataPipeline(lambda: iter(range(96)), wds.detshuffle(seed=seed)) for seed in (7, 8))
list(seven)
if list(seven) == list(eight):
    print("FAULT: seed 7, epoch 1 has the order of seed 8, epoch 0")
