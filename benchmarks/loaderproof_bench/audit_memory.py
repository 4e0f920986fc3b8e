"""What an audit needs beyond the loader: `python -m loaderproof_bench.audit_memory [SAMPLES [ARGS...]]`.

Compares the peak PSS of all processes of an audit on 2 ranks with that of 2 ranks that only read the loader.
ARGS, such as `--id id`, go to the audit. Linux only.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from typing import Any

import psutil

_RANKS = 2
_WORKERS = 2
_PAUSE_SECONDS = 0.25


class Numbers:
    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"id": index, "label": index % 10}


def make_loader(rank: int, world_size: int, num_workers: int, seed: int, size: int) -> Any:
    from torch.utils.data import DataLoader, DistributedSampler

    data: Any = Numbers(size)
    sampler = DistributedSampler[Any](data, world_size, rank, seed=seed)
    return DataLoader(data, batch_size=1024, sampler=sampler, num_workers=num_workers)


def _peak_mb(commands: list[list[str]]) -> float:
    started = [psutil.Popen([sys.executable, *command]) for command in commands]
    peak = 0
    while running := [process for process in started if process.poll() is None]:
        total = 0
        for root in running:
            with contextlib.suppress(psutil.Error):
                for process in (root, *root.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):
                        total += process.memory_full_info().pss
        peak = max(peak, total)
        time.sleep(_PAUSE_SECONDS)
    for process, command in zip(started, commands, strict=True):
        if code := process.wait():
            raise subprocess.CalledProcessError(code, command)
    return peak / 1e6


def main(size: int, arguments: list[str]) -> None:
    module = "loaderproof_bench.audit_memory"
    read = "from {} import make_loader\nfor _ in make_loader({}, {}, {}, 0, {}): pass"
    alone = _peak_mb([["-c", read.format(module, rank, _RANKS, _WORKERS, size)] for rank in range(_RANKS)])
    with tempfile.TemporaryDirectory() as out:
        audit = ["audit", f"{module}:make_loader", "--arg", f"size={size}", "--out", out, *arguments]
        started = time.monotonic()
        audited = _peak_mb([["-m", "loaderproof", *audit]])
    seconds = time.monotonic() - started
    print(f"\nThe loader alone: {alone:.0f} MB. The audit: {audited:.0f} MB, in {seconds:.0f} s.")
    print(f"Above the loader's own memory: {audited - alone:.0f} MB.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, sys.argv[2:])
