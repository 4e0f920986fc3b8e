"""What the call stack shows of the loop that reads a loader."""

import inspect
import sys
import threading
from collections.abc import Iterator
from types import FrameType

_COUNTERS = ("epoch", "current_epoch", "cur_epoch", "epoch_idx", "epoch_index", "ep")
# These hand on each batch of a loader that has a `len` as soon as they get it.
_TRANSPARENT = ("lightning", "loaderproof", "pytorch_lightning", "rich", "torch", "torchdata", "tqdm")
_PREFETCHING = ("__init__", "__next__", "next", "preload", "_preload", "prefetch", "_prefetch")
_MOST_FRAMES = 32


def loop_epoch() -> int | None:
    """The loop's own count of epochs, which may disagree with what the sampler was told."""
    for frame in _frames():
        code, package = frame.f_code, _package(frame)
        if package in _TRANSPARENT or code.co_name in ("__iter__", "__next__"):
            continue
        if not code.co_flags & inspect.CO_OPTIMIZED:
            if (name := next((n for n in _COUNTERS if n in code.co_names), None)) is not None:
                return _integer(frame.f_globals.get(name))
        elif (
            name := next((n for n in _COUNTERS if n in code.co_varnames + code.co_cellvars), None)
        ) is not None:
            if not {"locals", "vars"}.isdisjoint(code.co_names):
                return None  # the function may hold the very dict that `f_locals` would refresh
            variables = frame.f_locals
            value = variables.get(name)
            if type(variables) is dict and sys.gettrace() is None:
                variables.clear()  # a snapshot, which would keep the loop's tensors alive
            return _integer(value)
    return None


def may_read_ahead() -> bool:
    """Whether something between the loader and the loop, such as a prefetcher, may hold batches back."""
    if threading.current_thread() is not threading.main_thread():
        return True
    caller = next((frame for frame in _frames() if _package(frame) not in _TRANSPARENT), None)
    if caller is None:
        return False
    code = caller.f_code
    return bool(code.co_flags & inspect.CO_GENERATOR) or code.co_name in _PREFETCHING


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_MOST_FRAMES):
        if frame is None:
            return
        yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _integer(value: object) -> int | None:
    return value if type(value) is int and abs(value) < 2**31 else None
