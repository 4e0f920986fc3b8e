"""A StopIteration from a stage makes the pipeline wait for ever."""

import os
import signal

from spdl.pipeline import PipelineBuilder


def decode(number):
    return next(iter([])) if number == 5 else number


def hung(*_):
    print("FAULT: 15 s on, the pipeline had neither ended nor raised", flush=True)
    os._exit(1)


signal.signal(signal.SIGALRM, hung)
builder = PipelineBuilder().add_source(range(24)).pipe(decode, concurrency=2, output_order="input")
signal.alarm(15)
list(builder.add_sink().build(num_threads=2, max_failures=0))
