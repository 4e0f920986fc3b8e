"""Prints the peak memory that a loader adds, and its tokens. A fork of pytest would keep copying pages."""

import ctypes
import json
import re
import sys
from pathlib import Path

import psutil

from examples.pretrain import make_loader

WEIGHTS = {"parquet": 5, "jsonl.gz": 3, "tar": 2}
PR_SET_THP_DISABLE = 41


def memory(processes):
    """Heaps and shared memory, with each page counted once. Mapped libraries are left out."""
    text = "".join(Path(f"/proc/{each.pid}/smaps_rollup").read_text() for each in processes)
    return 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", text)))


def main(folder):
    import pyarrow.parquet  # noqa: F401, since imports are not counted

    # The kernel rounds Arrow's few pages up to huge ones as time passes, whatever the amount of data.
    ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
    before = memory([psutil.Process()])
    weights = {f"{folder}/*.{suffix}": weight for suffix, weight in WEIGHTS.items()}
    options = {"length": 1024, "batch_size": 8, "num_workers": 2, "seed": 0, "endless": False}
    with make_loader(weights, lambda row: list(row["text"].encode()[::32]), **options) as loader:
        steps, processes = enumerate(loader), [psutil.Process(), *psutil.Process().children()]
        peak = max(memory(processes) for step, _ in steps if step % 10 == 0)
        print(json.dumps([peak - before, sum(source.tokens for source in loader.progress().values())]))


if __name__ == "__main__":
    main(sys.argv[1])
