"""One pass over a sampler or an iterable dataset, in batches, and how to come back to a place in it."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Iterator
from enum import Enum
from typing import Any, NamedTuple

import cloudpickle

from dataloader2._executors.transport.failure import Failure


class Signal(Enum):
    END = "the end of a pass"
    NOTHING = "no batch"


END = Signal.END


class Snapshot(NamedTuple):
    """What the `state_dict` of a source and of its iterator gave after so many batches, pickled."""

    batches: int = 0
    state: bytes | Failure | None = None
    ended: bool = False


def is_stateful(source: Any) -> bool:
    return callable(getattr(source, "state_dict", None)) and callable(
        getattr(source, "load_state_dict", None)
    )


def own_state(source: Any, iterator: Any = None) -> bytes | Failure | None:
    """A failure is kept for whoever asks for the loader's state, since torch would not have met it."""
    owners = {"source": source, "iterator": None if iterator is source else iterator}
    try:
        states = {name: owner.state_dict() for name, owner in owners.items() if is_stateful(owner)}
        return pickled(states) if states else None
    except Exception as error:
        return Failure.of(error, f"{type(source).__name__}.state_dict")


def pickled(states: Any) -> bytes:
    return bytes(cloudpickle.dumps(states))


def load_own_state(state: Any, name: str, owner: Any) -> None:
    if state is not None and name in (states := pickle.loads(state)):
        owner.load_state_dict(states[name])


class Cursor:
    """`batching` has a `batch_size` and `drop_last`. As in torch, the size is read for each batch.

    A loaded state such as "all have been yielded" makes the next pass empty, so `after_load` tries it twice.
    """

    def __init__(self, source: Any, batching: Any | None, after_load: bool) -> None:
        self.source = source
        self.count = 0
        self.ended = False
        self.stateful = is_stateful(source)
        self._batching = batching
        self._items: Iterator[Any] | None = None
        self._loaded: Any = None
        self._may_reopen = after_load and self.stateful
        # Some sources have no state to give before their first pass.
        self._start = Snapshot(0, state if isinstance(state := own_state(source), bytes) else None)
        self._first: Any = None

    def restore(self, snapshot: Snapshot) -> None:
        """Before `open`. Batches that were delivered after the snapshot must be taken again."""
        self.count, self.ended, self._start = snapshot.batches, snapshot.ended, snapshot
        self._loaded = snapshot.state
        load_own_state(snapshot.state, "source", self.source)

    def open(self) -> Iterator[Any]:
        items: Iterator[Any] = iter(self.source)
        self._items = items
        self.stateful = self.stateful or is_stateful(items)
        loaded, self._loaded = self._loaded, None
        load_own_state(loaded, "iterator", items)
        return items

    def take(self) -> Any:
        """The next batch or `END`. A batch that raises is counted."""
        if self.ended:
            return END
        items, batching = self.open() if self._items is None else self._items, self._batching
        self.count += 1
        if batching is None:
            batch = next(items, END)
            empty = self.ended = batch is END
        else:
            batch = list(itertools.islice(items, size := batching.batch_size))
            empty, self.ended = not batch, len(batch) < size
            if empty or (self.ended and batching.drop_last):
                batch = END
        if batch is END:
            self.count -= 1
            if empty and self._may_reopen and not self.count:
                self._items, self.ended, self._may_reopen = None, False, False
                return self.take()
        elif self.count == 1 and self.stateful:
            self._first = own_state(self.source, items)
        return batch

    def snapshot(self) -> Snapshot:
        """That of the start, unless the source's state has moved with the batches."""
        if not self.stateful or (self.count == self._start.batches and self.ended == self._start.ended):
            return self._start
        state = own_state(self.source, self._items)
        if isinstance(state, bytes) and not self.ended:
            same = _same_place(state, self._start.state) if self.count == 1 else state == self._first
            if same:
                return self._start
        return Snapshot(self.count, state, self.ended)


def _same_place(state: bytes, start: Any) -> bool:
    """Whether the first batch has changed nothing, or only the number of the epoch."""
    if start is None or state == start:
        return bool(state == start)
    after, before = pickle.loads(state), pickle.loads(start)
    own = after.get("source")
    if after.keys() == before.keys() == {"source"} and isinstance(own, dict) and "epoch" in own:
        return pickled({**own, "epoch": 0}) == pickled({**before["source"], "epoch": 0})
    return False


def between_epochs(snapshot: Snapshot) -> Snapshot:
    """For a new pass: the source keeps its state, and the iterator's is gone with the iterator."""
    if not isinstance(snapshot.state, bytes):
        return Snapshot()
    states = pickle.loads(snapshot.state)
    return Snapshot(0, pickled({"source": states["source"]}) if "source" in states else None)
