"""A script that ends in mid-epoch prints a traceback: the iterator calls Ray after Ray has shut down."""

import subprocess
import sys

SCRIPT = """
import ray

ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False)
(split,) = ray.data.range(100, override_num_blocks=4).streaming_split(1)
rows = iter(split.iter_rows())
next(rows)
"""

if __name__ == "__main__":
    printed = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True).stderr
    if "Traceback (most recent call last)" in printed:
        print(f"FAULT: the script ended, and printed a traceback: {printed.strip().splitlines()[-1]}")
