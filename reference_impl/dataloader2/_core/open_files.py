"""Open files among the items, which belong to the process that opened them."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterable
from typing import Any, NoReturn

from dataloader2._core.torch_imports import IterableWrapper, SequenceWrapper, StreamWrapper

# A search looks at so many members of a container, so deep.
_MEMBERS = 16
_DEPTH = 3


class OpenFile(StreamWrapper):
    """A stream that one of our pipes opened. Whether it lies in memory is chance, so none is pickled."""

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        _refuse_to_send(self)


def reduce_stream(stream: StreamWrapper) -> Any:
    """How to pickle torch's wrapper of a stream, if at all."""
    if _is_file(stream):
        _refuse_to_send(stream)
    return StreamWrapper, (stream.file_obj, None, stream.name)


def _refuse_to_send(stream: Any) -> NoReturn:
    raise TypeError(
        f"The open file {file_name(stream)} cannot be sent to another process. Read it where it was opened, "
        "with .read_from_stream(), a parser or a .map() that calls read(). Or send its name and open it "
        "later: sharding_round_robin_dispatch() belongs before open_files()."
    )


def refuse_files_in_sources(pipes: Iterable[Any]) -> None:
    """Forked workers would share such a file's position, and each read a part of what the others expect."""
    sources = (pipe for pipe in pipes if type(pipe) in (IterableWrapper, SequenceWrapper))
    refuse_files_in(sources, "go to a worker")


def refuse_files_in(pipes: Iterable[Any], cannot: str) -> None:
    for pipe in pipes:
        for value in vars(pipe).values():
            if (found := find_stream(value, in_memory=False)) is not None:
                raise TypeError(
                    f"The graph holds the open file {file_name(found)}, which cannot {cannot}. Hold its name "
                    "and open it in the graph: IterableWrapper([name]).open_files()."
                )


def find_stream(value: Any, *, in_memory: bool, depth: int = _DEPTH) -> Any | None:
    """A stream that is open for reading in `value`, or near its start. `in_memory` counts a BytesIO too."""
    if isinstance(value, StreamWrapper | io.IOBase):
        return value if in_memory or _is_file(value) else None
    if depth and isinstance(value, dict | list | tuple):
        for member in itertools.islice(value.values() if isinstance(value, dict) else value, _MEMBERS):
            if (found := find_stream(member, in_memory=in_memory, depth=depth - 1)) is not None:
                return found
    return None


def file_name(stream: Any) -> str:
    inner = getattr(stream, "file_obj", stream)
    return str(getattr(stream, "name", None) or getattr(inner, "name", type(inner).__name__))


def _is_file(stream: Any) -> bool:
    if type(stream) is StreamWrapper:
        return not isinstance(stream.file_obj, io.BytesIO | io.StringIO)
    if isinstance(stream, io.BytesIO | io.StringIO):
        return False
    return isinstance(stream, StreamWrapper) or (not stream.closed and stream.readable())
