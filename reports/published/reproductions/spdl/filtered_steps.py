"""Nothing evens out the steps of the ranks when a stage filters."""

from spdl.pipeline import PipelineBuilder
from spdl.source import DistributedDeterministicSampler


def keep(number):
    return number if number % 2 == 0 or number < 30 else None


def steps(rank):
    builder = PipelineBuilder().add_source(DistributedDeterministicSampler(60, rank=rank, world_size=2))
    return len(list(builder.pipe(keep).add_sink().build(num_threads=1)))


if steps(0) != steps(1):
    print(f"FAULT: the ranks took {steps(0)} and {steps(1)} steps")
