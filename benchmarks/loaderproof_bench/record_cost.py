"""What `loaderproof.record` adds to a step: `python -m loaderproof_bench.record_cost [FOLDER]`.

The records go to a temporary folder in FOLDER, so that the disk of a real job can be measured.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from typing import Any

import torch

import loaderproof

_IDS = 32
_BATCHES = 5000
_ROUNDS = 9


def _seconds(loader: Iterable[Any]) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in loader:
        pass
    return time.perf_counter() - wall, time.process_time() - cpu


def measure(batches: list[Any], id: str | int | None, folder: str | None, rounds: int) -> tuple[float, float]:
    """The median microseconds that recording adds to a batch, by the clock and in processor time."""
    added = []
    with tempfile.TemporaryDirectory(dir=folder) as records:
        recorded = loaderproof.record(batches, records, id=id)
        for _ in range(rounds):
            pairs = zip(_seconds(recorded), _seconds(batches), strict=True)
            added.append([(with_ - without) / len(batches) * 1e6 for with_, without in pairs])
    wall, cpu = map(statistics.median, zip(*added, strict=True))
    return wall, cpu


def main(folder: str | None = None, batches: int = _BATCHES, rounds: int = _ROUNDS) -> None:
    ids = torch.randperm(batches * _IDS).split(_IDS)
    x = torch.zeros(_IDS, 8)
    cases: dict[str, tuple[list[Any], str | int | None]] = {
        "integer ids in a dict": ([{"id": each, "x": x} for each in ids], "id"),
        "integer ids in a tuple": ([(each, x) for each in ids], 0),
        "file names": ([{"id": [f"train/{n:08}.jpg" for n in each.tolist()], "x": x} for each in ids], "id"),
        "no id, 40 bytes a sample": ([{"id": each, "x": x} for each in ids], None),
    }
    print(f"{'a batch of 32':<26}{'clock, µs':>11}{'CPU, µs':>11}")
    for name, (loader, id) in cases.items():
        wall, cpu = measure(loader, id, folder, rounds)
        print(f"{name:<26}{wall:>11.1f}{cpu:>11.1f}")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)
