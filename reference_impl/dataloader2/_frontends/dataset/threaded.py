"""From indices to batches with `num_threads`."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from dataloader2._frontends.dataset.handle import DatasetHandle
from dataloader2._frontends.generators import States, global_states, set_globals
from dataloader2._frontends.threads import ThreadedReader
from dataloader2.datapipes._base import SameLengthPipe, Unhooked


class ThreadedLookup(Unhooked, SameLengthPipe):
    """Gives what the `map` pipes that it replaces would, so a state fits with and without it.

    With `ahead`, reads go on between two batches. Without workers they may not, since the loop draws then.
    """

    state_name = "Mapper"
    optional_at_end = True
    inputs_per_output = 1

    def __init__(
        self,
        source_datapipe: Any,
        handle: DatasetHandle,
        threads: int,
        *,
        batched: bool,
        collate_fn: Callable[[Any], Any] | None,
        ahead: bool,
    ) -> None:
        super().__init__(source_datapipe)
        self._host, self._threads, self._batched = handle, threads, batched
        self._collate_fn, self._ahead = collate_fn, ahead

    def _open(self) -> Iterator[Any]:
        source = iter(self.source_datapipe)
        keys = itertools.chain(list(itertools.islice(source, 1)), source)  # the first runs the worker's hook
        collate, may_draw = self._collate_fn or _as_it_is, self._collate_fn is not None
        reader = ThreadedReader(
            self._host.dataset, self._threads, self._batched, collate, may_draw, warnings.warn
        )
        try:
            if self._ahead:
                yield from _read_ahead(reader, keys)
            else:
                for key in keys:
                    yield reader.read(key)
        finally:
            reader.close(wait=self._ahead)


def _as_it_is(samples: Any) -> Any:
    return samples


def _read_ahead(reader: ThreadedReader, keys: Iterator[Any]) -> Iterator[Any]:
    failure = None
    while True:
        while failure is None and reader.wants_more:
            try:
                reader.add(*_next_early(keys))
            except Exception as error:  # it follows the batches before it
                failure = error
        if not len(reader):
            break
        yield reader.take()
    if failure is not None and not isinstance(failure, StopIteration):
        raise failure


def _next_early(keys: Iterator[Any]) -> tuple[Any, States]:
    """If the `sharding_filter` seeds all generators for the next key, that is put off to its turn."""
    before = global_states()
    try:
        key = next(keys)
    finally:
        after = global_states()
        if seeded := all(after[name] != before[name] for name in after):
            set_globals(before)
    return key, after if seeded else {}
