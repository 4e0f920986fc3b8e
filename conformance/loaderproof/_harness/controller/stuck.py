"""Read from the stacks of a hung run where its processes are stuck."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from loaderproof_reports._text import listing

_PROCESS = re.compile(r"^Process \d+, (.*):\n", re.M)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.M)
# Every wait ends in one of these, so their callers say more.
_WAITING = re.compile(
    r"/python3[.\d]*t?/(selectors|threading|queue|socket|concurrent/futures/_base|"
    r"multiprocessing/(queues|connection|synchronize))\.py$|/torch/distributed/c10d_logger\.py$"
)
_PLACES_NAMED = 2


class Frame(NamedTuple):
    file: str
    line: str
    function: str

    def __str__(self) -> str:
        return f"{self.function} ({PurePath(self.file).name}:{self.line})"


def _main_threads(stacks: str, name: str) -> Iterator[list[Frame]]:
    """Of each process of this name, the innermost frame first. Its oldest thread is printed last."""
    parts = _PROCESS.split(stacks)
    for named, text in zip(parts[1::2], parts[2::2], strict=True):
        frames = (Frame(*found) for found in _FRAME.findall(text.strip().rpartition("\n\n")[2]))
        if named == name and (telling := [frame for frame in frames if not _WAITING.search(frame.file)]):
            yield telling


def in_harness(stacks: str, rank: str) -> bool:
    """Whether the rank only waits for the others, in the all-reduce that stands for a training step."""
    frames = next(_main_threads(stacks, rank), [])
    return any(frame.function == "all_reduce" and frame.file.endswith("_remote/rank.py") for frame in frames)


def where_stuck(stacks: str, rank: str) -> str:
    """As in ", stuck in get (loader.py:7), with its workers in read (files.py:41)"."""
    own = [f"stuck in {frames[0]}" for frames in _main_threads(stacks, rank)][-1:]
    workers = Counter(str(frames[0]) for frames in _main_threads(stacks, f"child of {rank}"))
    # The worker that differs from the rest is the likely cause.
    places = sorted(workers, key=workers.__getitem__)[:_PLACES_NAMED]
    theirs = [f"with its worker{'s' * (workers.total() > 1)} in {listing(places)}"] if places else []
    return "".join(f", {part}" for part in own + theirs)
