"""The threads of a stage share the global generators, so a seed does not fix which sample gets which draw."""

import torch
from spdl.pipeline import PipelineBuilder


def noise(_):
    return torch.rand(()).item()


def draws():
    torch.manual_seed(7)
    builder = PipelineBuilder().add_source(range(2000)).pipe(noise, concurrency=2, output_order="input")
    return tuple(builder.add_sink().build(num_threads=2))


first = draws()
if any(draws() != first for _ in range(20)):
    print("FAULT: runs with one seed gave the samples different draws")
