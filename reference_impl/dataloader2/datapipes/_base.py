"""What the pipes of this package have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from dataloader2._core.torch_imports import IterDataPipe, MapDataPipe

C = TypeVar("C", bound=type)


def functional(name: str, on: type[IterDataPipe[Any] | MapDataPipe[Any]] = IterDataPipe) -> Callable[[C], C]:
    """Offer a pipe as the method `name`. torch has one table a process, so a name that is taken is left."""

    def register(pipe_class: C) -> C:
        if name not in on.functions:
            on.register_datapipe_as_function(name, pipe_class)
        return pipe_class

    return register


def length_of(pipe: Any) -> int:
    """`len`, for pipes whose type does not say that they have one. TypeError if they have none."""
    return len(pipe)


def check_positive(pipe: str, **sizes: int) -> None:
    for name, size in sizes.items():
        if size <= 0:
            raise ValueError(f"{pipe} needs a positive {name}, but got {size}.")


class Pipe(IterDataPipe[Any]):
    """A pipe with one input."""

    # torch looks this up for every item, and a failed lookup costs a microsecond.
    _is_child_datapipe = False

    def __init__(self, source_datapipe: Any) -> None:
        self.source_datapipe = source_datapipe

    def _state_without(self, running: str) -> dict[str, Any]:
        """The state to pickle or copy, with None in place of an attribute that belongs to a live pass."""
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        return {**state, running: None}


class SameLengthPipe(Pipe):
    """A pipe that gives one item for each that it takes."""

    exact_length = True

    def __len__(self) -> int:
        return length_of(self.source_datapipe)


class Unhooked:
    """Mixed in before `IterDataPipe`, keeps torch from wrapping `__iter__`.

    The wrapper costs time for every item and rewrites the arguments of exceptions that pass through it.
    """

    def __iter__(self) -> Iterator[Any]:
        return self._open()

    def _open(self) -> Iterator[Any]:
        raise NotImplementedError
