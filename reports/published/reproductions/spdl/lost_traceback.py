"""The exception that stops a pipeline does not lead to the frame that raised."""

import traceback

from spdl.pipeline import PipelineBuilder


def decode_sample(number):
    raise ValueError(f"sample {number} is corrupt")


builder = PipelineBuilder().add_source(range(8)).pipe(decode_sample, output_order="input")
try:
    list(builder.add_sink().build(num_threads=1, max_failures=0))
except Exception as error:
    if "in decode_sample" not in "".join(traceback.format_exception(error)):
        print(f"FAULT: the traceback of this {type(error).__name__} does not show decode_sample")
