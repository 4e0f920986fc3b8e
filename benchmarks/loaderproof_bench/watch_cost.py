"""What `loaderproof watch` adds to a step: `python -m loaderproof_bench.watch_cost [FOLDER]`.

The records go to a temporary folder in FOLDER, so that the disk of a real job can be measured.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_INDICES = 32
_BATCHES = 2000
_ROUNDS = 15
_HOOKED = ("__next__", "_next_index")


class _Free:
    """Loading costs nothing, so that all that differs is the recording."""

    def __len__(self) -> int:
        return _INDICES * _BATCHES

    def __getitems__(self, indices: list[int]) -> None:
        return None


@contextmanager
def _unwatched() -> Iterator[None]:
    from torch.utils.data.dataloader import _BaseDataLoaderIter

    hooks = {name: getattr(_BaseDataLoaderIter, name) for name in _HOOKED}
    for name, hook in hooks.items():
        setattr(_BaseDataLoaderIter, name, hook.__wrapped__)
    yield
    for name, hook in hooks.items():
        setattr(_BaseDataLoaderIter, name, hook)


def _microseconds(loader: Any) -> tuple[float, float]:
    """Of a step after the first ones, whose content is recorded too."""
    batches = iter(loader)
    for _ in range(16):
        next(batches)
    wall, cpu = time.perf_counter(), time.process_time()
    steps = sum(1 for _ in batches)
    return (time.perf_counter() - wall) / steps * 1e6, (time.process_time() - cpu) / steps * 1e6


def job() -> None:
    """Under `watch`: rounds with its hooks and with torch's own methods, in turn."""
    from torch.utils.data import DataLoader

    data: Any = _Free()
    loader = DataLoader(data, _INDICES, shuffle=True, collate_fn=lambda batch: batch)
    added = []
    for _ in range(_ROUNDS):
        watched = _microseconds(loader)
        with _unwatched():
            added.append(
                [with_ - without for with_, without in zip(watched, _microseconds(loader), strict=True)]
            )
    wall, cpu = map(statistics.median, zip(*added, strict=True))
    print(
        f"watch adds {wall:.1f} µs by the clock and {cpu:.1f} µs of processor time to a batch of "
        f"{_INDICES} indices."
    )


def main(folder: str | None = None) -> None:
    script = "from loaderproof_bench.watch_cost import job; job()"
    with tempfile.TemporaryDirectory(dir=folder) as out:
        command = [
            sys.executable,
            "-m",
            "loaderproof",
            "watch",
            "--out",
            out,
            "--",
            sys.executable,
            "-c",
            script,
        ]
        print(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[0])


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)
