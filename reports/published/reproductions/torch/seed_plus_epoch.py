"""DistributedSampler adds the epoch to the seed, so neighbouring seeds share their orders."""

from torch.utils.data import DistributedSampler


def order(seed, epoch):
    sampler = DistributedSampler(range(96), num_replicas=1, rank=0, seed=seed)
    sampler.set_epoch(epoch)
    return list(sampler)


if order(seed=7, epoch=1) == order(seed=8, epoch=0):
    print("FAULT: seed 7, epoch 1 has the order of seed 8, epoch 0")
