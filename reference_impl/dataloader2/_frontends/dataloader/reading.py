"""Making batches from a dataset, in a worker or in the main process."""

from __future__ import annotations

import contextlib
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

from dataloader2._frontends.dataloader.cursor import END, Cursor
from dataloader2._frontends.dataloader.options import Recipe
from dataloader2._frontends.dataloader.position import Place
from dataloader2._state.digest import Digest, Row, compare, row_of
from dataloader2.error import StateError

_DIGEST_SAMPLES = 16


def _not_the_end() -> RuntimeError:
    return RuntimeError("The dataset or collate_fn raised StopIteration, which would end the epoch early.")


def by_index(recipe: Recipe, collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The function from a batch of indices, or one index, to what the loader yields."""
    dataset, batched = recipe.dataset, recipe.batched
    at_once = getattr(dataset, "__getitems__", None)

    def fetch(indices: Any) -> Any:
        try:
            if not batched:
                return collate(dataset[indices])
            return collate(at_once(indices) if at_once else [dataset[index] for index in indices])
        except StopIteration as error:
            raise _not_the_end() from error

    return fetch


class Stream:
    """One pass over an iterable dataset. It keeps a digest of the samples before each power of two."""

    def __init__(self, recipe: Recipe, collate: Callable[[Any], Any], after_load: bool) -> None:
        self.cursor = Cursor(recipe.dataset, recipe if recipe.batched else None, after_load)
        self.digest: tuple[int, Digest] | None = None
        self.follows = False  # to keep a few samples of every batch, for `latest`
        self._batched = recipe.batched
        self._collate = collate
        self._span = -(-_DIGEST_SAMPLES // (recipe.batch_size or 1))
        self._rows: deque[Row] = deque(maxlen=_DIGEST_SAMPLES)

    def fetch(self, _: Any = None) -> Any:
        """The next batch, or `END`."""
        if (data := self.cursor.take()) is END:
            return END
        count = self.cursor.count
        left = (1 << (count - 1).bit_length()) - count
        if self.follows or left < self._span:
            some = 2 if self.follows and count > _DIGEST_SAMPLES else _DIGEST_SAMPLES
            with contextlib.suppress(Exception):  # a sample that cannot be looked into is still delivered
                self._rows.extend(map(row_of, data[-some:] if self._batched else [data]))
            if not left and not self.follows:
                self.digest = count, Digest.of(self._rows)
        try:
            return self._collate(data)
        except StopIteration as error:
            raise _not_the_end() from error

    def latest(self) -> tuple[int, Digest] | None:
        return (self.cursor.count, Digest.of(self._rows)) if self.follows else self.digest

    def replay(self, place: Place) -> None:
        """Read on from the restored snapshot to the place, and refuse if the samples are other ones."""
        cursor, name = self.cursor, type(self.cursor.source).__name__
        from_start, failure = not cursor.count, None
        while cursor.count < place.batches and not cursor.ended:
            try:
                self.fetch()
            except Exception as error:  # the first run met it too, and went on
                failure = error
        fix = (
            f"Give {name} a state_dict and a load_state_dict. If it has its own generator or epoch number, "
            "setting that as it was at the start of the epoch is enough."
        )
        if cursor.count < place.batches:
            raise StateError(
                f"Cannot resume: {name} ended after {cursor.count} batches, but {place.batches} had been "
                f"delivered. If its data is unchanged: {fix}"
            ) from failure
        ours = self.latest() if from_start else None
        if ours and place.digest and (found := compare(ours[1], place.digest[1])):
            message = f"{name} gives other samples than when the state was saved: {found.what}. {fix}"
            if found.certain:
                raise StateError(f"Cannot resume: {message}")
            warnings.warn(f"It seems that {message}", stacklevel=2)
