"""The audit of a large job's records: `python -m loaderproof_bench.audit_scale [SAMPLES [RANKS [JOB]]]`.

JOB is `sound`, `overlapping` for ranks whose shards overlap, or `restarted` for a job that resumes in
mid-epoch. The records are generated into a temporary folder, at about 9 bytes a sample. Linux only.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_BATCH = 32
_REDONE = 3
_ODD_PRIME = 2_147_483_647


def _start(rank: int, ranks: int, size: int, job: str, number: int) -> Iterator[Any]:
    """The lines of one file, as docs/formats.md describes them."""
    places = np.arange(rank, size - size % ranks, ranks)
    indices = (places * _ODD_PRIME + (job == "overlapping") * (rank // 2) * rank) % size
    steps = -(-len(indices) // _BATCH)
    first, last = (
        [(0, steps // 2 + _REDONE), (steps // 2, steps)][number] if job == "restarted" else (0, steps)
    )
    who = {
        "loader": "Numbers",
        "rank": rank,
        "world_size": ranks,
        "restart": number,
        "process": str(number),
        "id": None,
    }
    yield {"schema": 2, "format": "loaderproof record", "started": 1000.0 * number, "watched": True, **who}
    if number:
        yield {"loaded": [1], "by": "torch"}
    traits = {"workers": 2, "batch_size": _BATCH, "batched": True, "indexed": True, "size": size}
    dataset = {"sources": [{"kind": "Numbers", "size": size, "digest": 1}]}
    yield {"pass": 0, "len": steps, "epoch": 0, "by": "index", "traits": traits, "dataset": dataset}
    for step in range(first, last):
        yield [0, indices[step * _BATCH : (step + 1) * _BATCH].tolist()]
        if step + 1 == steps // 2 and not rank:
            yield {"saved": 1, "by": "torch", "in": 0, "step": step + 1}
    if last == steps:
        yield {"end": 0}


def generate(folder: Path, size: int, ranks: int, job: str) -> None:
    for number in range(1 + (job == "restarted")):
        for rank in range(ranks):
            with (folder / f"Numbers.rank{rank}.restart{number}.jsonl").open("w") as file:
                file.writelines(
                    f"{json.dumps(line, separators=(',', ':'))}\n"
                    for line in _start(rank, ranks, size, job, number)
                )


def main(size: int = 100_000_000, ranks: int = 512, job: str = "sound") -> None:
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), size, ranks, job)
        started = time.monotonic()
        audit = subprocess.Popen(
            [sys.executable, "-m", "loaderproof", "audit", folder, "--out", f"{folder}/results"]
        )
        _, status, usage = os.wait4(audit.pid, 0)
        audit.returncode = os.waitstatus_to_exitcode(status)
        seconds, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    cost = (
        f"{seconds:.0f} s by the clock, {cpu:.0f} s of processor time, a peak RSS of "
        f"{usage.ru_maxrss * 1024 / 1e6:,.0f} MB"
    )
    print(f"\n{size:,} samples on {ranks} ranks, {job}: exit code {audit.returncode}, {cost}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), *sys.argv[3:4])  # type: ignore[arg-type]
