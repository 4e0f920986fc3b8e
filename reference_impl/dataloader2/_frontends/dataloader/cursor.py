"""One pass over a sampler or an iterable dataset, in batches, and how to come back to a place in it."""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

from dataloader2._executors.transport.failure import Failure
from dataloader2._frontends import samplers


class Signal(Enum):
    END = "the end of a pass"
    NOTHING = "no batch"


END = Signal.END


class Snapshot(NamedTuple):
    """What the `state_dict` of a source and of its iterator gave after so many batches, pickled.

    A sampler may have been further on. The state then also holds the batches in between, as "pending".
    """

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
        self._pending: deque[Any] = deque()  # taken from the source, but not counted yet

    def restore(self, snapshot: Snapshot) -> None:
        """Before `open`. Batches that were delivered after the snapshot must be taken again."""
        self.count, self.ended, self._start = snapshot.batches, snapshot.ended, snapshot
        self._loaded = snapshot.state
        load_own_state(snapshot.state, "source", self.source)
        if isinstance(snapshot.state, bytes):
            self._pending = deque(map(_from_plain, pickle.loads(snapshot.state).get("pending", ())))

    def open(self) -> Iterator[Any]:
        items: Iterator[Any] = iter(self.source)
        self._items = items
        self.stateful = self.stateful or is_stateful(items)
        loaded, self._loaded = self._loaded, None
        load_own_state(loaded, "iterator", items)
        return items

    def take(self) -> Any:
        """The next batch or `END`. A batch that raises is counted."""
        if self._pending:
            self.count += 1
            return self._pending.popleft()
        if self.ended:
            return END
        items, batching = self.open() if self._items is None else self._items, self._batching
        self.count += 1
        if batching is None:
            batch = next(items, END)
            empty = self.ended = batch is END
        else:
            batch = list(samplers.next_items(items, size := batching.batch_size))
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

    def take_early(self) -> None:
        """Have the source give one more batch now, which `take` hands on in its turn."""
        pending, self._pending = self._pending, deque()
        self.count += len(pending)
        if (batch := self.take()) is not END:
            pending.append(batch)
        self.count, self._pending = self.count - len(pending), pending

    def snapshot(self, undelivered: Iterable[Any] = ()) -> Snapshot:
        """That of the start, unless the source's state has moved with the batches."""
        if not self.stateful or (self.count == self._start.batches and self.ended == self._start.ended):
            return self._start
        state, taken = own_state(self.source, self._items), self.count + len(self._pending)
        if isinstance(state, bytes) and not self.ended:
            same = _same_place(state, self._start.state) if taken == 1 else state == self._first
            if same:
                return self._start
        pending = [*undelivered, *self._pending]
        if pending and isinstance(state, bytes):
            state = pickled(pickle.loads(state) | {"pending": _plain(pending)})
        return Snapshot(taken - len(pending), state, self.ended)


def _plain(indices: Any) -> Any:
    """In a form that `torch.load(weights_only=True)` takes."""
    if isinstance(indices, np.ndarray | np.generic) and indices.dtype.kind in "biufU":
        return {"numpy": indices.tolist(), "dtype": indices.dtype.str}
    if isinstance(indices, torch.Tensor):
        return indices.clone()  # a slice would bring its whole storage
    return type(indices)(map(_plain, indices)) if type(indices) in (list, tuple) else indices


def _from_plain(indices: Any) -> Any:
    if type(indices) is dict and indices.keys() == {"numpy", "dtype"}:
        return np.array(indices["numpy"], indices["dtype"])[()]
    return type(indices)(map(_from_plain, indices)) if type(indices) in (list, tuple) else indices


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
