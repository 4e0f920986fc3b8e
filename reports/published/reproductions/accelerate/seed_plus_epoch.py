"""The seedable sampler adds the epoch to the seed, so neighbouring seeds share their orders."""

from accelerate.data_loader import SeedableRandomSampler

seven, eight = (SeedableRandomSampler(range(96), data_seed=seed) for seed in (7, 8))
list(seven)
if list(seven) == list(eight):
    print("FAULT: seed 7, epoch 1 has the order of seed 8, epoch 0")
