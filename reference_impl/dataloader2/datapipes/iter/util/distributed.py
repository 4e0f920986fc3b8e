"""Keeping ranks in step."""

from __future__ import annotations

import logging
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, Literal

from dataloader2._core.collectives import Ranks, Topic
from dataloader2._core.topology import Topology
from dataloader2.datapipes._base import Pipe, Unhooked, functional
from dataloader2.error import PrefetchTimeoutError, RankError, ShardingError, StateError

# torchdata has the error at this path.
__all__ = ["FullSync", "PrefetchTimeoutError"]

Uneven = Literal["drop", "pad", "keep"]

_log = logging.getLogger("dataloader2")


class Source(IntEnum):
    OPEN = 0
    ENDED = 1
    FAILED = 2


class Window:
    """The items that this rank has in hand, and what comes after them."""

    def __init__(self, items: Iterator[Any], may_read_ahead: Callable[[int, float], bool] | None) -> None:
        self.held: deque[Any] = deque()
        self.source = Source.OPEN
        self.error: Exception | None = None
        self._items = items
        self._may_read_ahead = may_read_ahead

    def fill(self, least: int = 1) -> None:
        """Wait for so many items, then take those that cost no further wait."""
        held, more, since = self.held, self._may_read_ahead, time.perf_counter()
        try:
            while self.source is Source.OPEN and (len(held) < least or (more and more(len(held), since))):
                held.append(next(self._items))
        except StopIteration:
            self.source = Source.ENDED
        except Exception as error:
            self.source, self.error = Source.FAILED, error
            if isinstance(error, ShardingError | StateError):  # the items before it are wrong too
                held.clear()


@functional("fullsync")
class FullSync(Unhooked, Pipe):
    """Gives all ranks the same number of steps, and makes one rank's failure raise on all.

    Ranks tell each other how many items they hold, and all deliver the smallest count before they ask again.
    """

    def __init__(self, datapipe: Any, timeout: float = 1800) -> None:
        super().__init__(datapipe)
        self.timeout = timeout
        self.uneven: Uneven = "drop"
        self.padded = False
        self.padded_steps = 0
        self.dropped_steps = 0
        self._ranks: Ranks | None = None
        self._passes = 0

    def is_replicable(self) -> bool:
        return False

    def pause(self) -> None:
        """Nothing to halt: ranks agree only while the consumer asks for an item."""

    def resume(self) -> None:
        """See `pause`."""

    def connect(self, topology: Topology | None = None) -> Ranks:
        if self._ranks is None:
            self._ranks = Ranks(topology or Topology.of(), self.timeout)
        return self._ranks

    def disconnect(self) -> None:
        ranks, self._ranks = self._ranks, None
        if ranks is not None:
            ranks.close()

    def __getstate__(self) -> Any:
        return self._state_without("_ranks")

    def _open(self) -> Iterator[Any]:
        ranks = self.connect()
        self.padded, self.padded_steps, self.dropped_steps = False, 0, 0
        self._passes += 1
        items: Iterator[Any] = iter(self.source_datapipe)
        if ranks.world_size == 1 or self.uneven == "keep":
            return items
        blocks = getattr(self.source_datapipe, "blocks", None)
        if blocks is not None and blocks.world_size > 1:
            return blocks.in_step(items, ranks, self)  # type: ignore[no-any-return]
        return self._in_step(ranks, Window(items, getattr(self.source_datapipe, "may_read_ahead", None)))

    def _in_step(self, ranks: Ranks, window: Window) -> Iterator[Any]:
        number = self._passes
        while True:
            window.fill()
            votes = ranks.gather(Topic.NEXT_STEPS, len(window.held), window.source, number)
            counts, sources, passes = zip(*votes, strict=True)
            if max(passes) > number:
                raise RankError("Another rank began a new epoch while this one went on with the last.")
            if min(passes) < number:  # that was a prefetch thread's last message of an abandoned epoch
                continue
            for _ in range(min(counts)):
                yield window.held.popleft()
            if min(counts):
                continue
            padding = self.uneven == "pad" and any(counts)
            for rank, (count, source) in enumerate(zip(counts, sources, strict=True)):
                if source == Source.FAILED and not (padding and count):
                    raise shared_failure(ranks, rank, window.error)
            if not padding:
                break
            yield self._padded_step(ranks, window, donor=next(r for r, count in enumerate(counts) if count))
        self.dropped_steps = len(window.held)
        if self.dropped_steps or self.padded_steps:
            _log.info(
                "To keep step, rank %d dropped at least %d steps and padded %d.",
                *(ranks.rank, self.dropped_steps, self.padded_steps),
            )

    def _padded_step(self, ranks: Ranks, window: Window, donor: int) -> Any:
        # Another rank's item serves even a rank that never had one, and is the same after a resume.
        payload = ranks.broadcast(pickle.dumps(window.held[0]) if ranks.rank == donor else b"", donor)
        if window.held:
            return window.held.popleft()
        self.padded = True
        self.padded_steps += 1
        return pickle.loads(payload)


def shared_failure(ranks: Ranks, failed_rank: int, own: Exception | None) -> Exception:
    told = f"{type(own).__name__}: {own}".encode(errors="replace") if own is not None else b""
    text = ranks.broadcast(told, failed_rank).decode()
    return own if own is not None else RankError(f"Rank {failed_rank} failed while loading data. {text}")
