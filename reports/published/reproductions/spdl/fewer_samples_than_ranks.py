"""The samplers raise, rather than give empty shares, when there are fewer samples than ranks."""

from spdl.source import DistributedDeterministicSampler

try:
    DistributedDeterministicSampler(1, rank=0, world_size=2)
except ValueError as error:
    print(f"FAULT: {error}")
