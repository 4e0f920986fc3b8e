"""The interface between the loader and the place where a graph runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from dataloader2._runtime.runner import EpochSpec


class Executor(ABC):
    """Runs one rank's part of a graph, epoch after epoch.

    An executor saves nothing: its output is a function of the `EpochSpec`, which the position supplies.
    """

    @abstractmethod
    def start(self, epoch: EpochSpec) -> Iterator[Any]:
        """Leave the last epoch, and give the items of this one from its position on."""

    @property
    @abstractmethod
    def as_planned(self) -> bool:
        """False once a user's hook has changed how outputs relate to inputs."""

    @property
    def stale(self) -> bool:
        """Whether the graph has changed since it was copied to where it runs."""
        return False

    @abstractmethod
    def has_ready(self, held: int, since: float) -> bool:
        """Whether to take another item before the ranks agree, with `held` taken from the time `since` on."""

    def set_paused(self, paused: bool) -> None:  # noqa: B027
        """Stop or resume reading ahead, in the pipes that the loader cannot reach itself."""

    def close(self) -> None:  # noqa: B027
        """Release all processes and memory, and wake any thread that waits. `start` may follow."""
