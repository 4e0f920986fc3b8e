"""Making batches from a dataset, in a worker or in the main process."""

from __future__ import annotations

import contextlib
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

from torch.utils.data import default_collate, default_convert

from dataloader2._frontends.dataloader.cursor import END, Cursor
from dataloader2._frontends.dataloader.options import Recipe
from dataloader2._frontends.dataloader.position import Place
from dataloader2._frontends.generators import States, global_states, set_globals
from dataloader2._frontends.threads import ThreadedReader
from dataloader2._state.digest import Difference, Digest, Row, compare, row_of
from dataloader2.error import StateError

_DIGEST_SAMPLES = 16
_SAMPLES_A_BATCH = 2  # for a digest that follows every batch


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


def threaded(
    recipe: Recipe, collate: Callable[[Any], Any], warn: Callable[[str], None]
) -> ThreadedReader | None:
    if not recipe.threads:
        return None
    may_draw = recipe.collate_fn not in (default_collate, default_convert)
    return ThreadedReader(recipe.dataset, recipe.threads, recipe.batched, collate, may_draw, warn)


def guarded(read: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def fetch(indices: Any) -> Any:
        try:
            return read(indices)
        except StopIteration as error:
            raise _not_the_end() from error

    return fetch


class Stream:
    """One pass over an iterable dataset. It keeps a digest of the samples before each power of two."""

    def __init__(self, recipe: Recipe, collate: Callable[[Any], Any], after_load: bool) -> None:
        self.cursor = Cursor(recipe.dataset, recipe if recipe.batched else None, after_load)
        self.digest: tuple[int, Digest] | None = None
        self._batched = recipe.batched
        self._collate = collate
        self._span = -(-_DIGEST_SAMPLES // (recipe.batch_size or 1))
        self._rows: deque[Row] = deque(maxlen=_DIGEST_SAMPLES)

    def fetch(self, _: Any = None) -> Any:
        """The next batch, or `END`."""
        if (data := self.cursor.take()) is END:
            return END
        self._note(data if self._batched else [data], self.cursor.count)
        try:
            return self._collate(data)
        except StopIteration as error:
            raise _not_the_end() from error

    def latest(self) -> tuple[int, Digest] | None:
        return self.digest

    def replay(self, place: Place) -> None:
        """Read on from the restored snapshot to the place, and refuse if the samples are other ones."""
        cursor, name, shared = self.cursor, type(self.cursor.source).__name__, dict(place.shared)
        from_start, failure, generators = not cursor.count, None, global_states()
        while cursor.count < place.batches and not cursor.ended:
            if cursor.count + 1 in shared:
                set_globals(shared[cursor.count + 1])
            try:
                self.fetch()
            except Exception as error:  # the first run met it too, and went on
                failure = error
        fix = f"Give {name} a state_dict and a load_state_dict. " + (
            "It takes random numbers from a global generator between those of the training loop, so reading "
            "it in a worker would also make it repeat."
            if shared
            else "If it has its own generator or epoch number, setting that as it was at the start of the "
            "epoch is enough."
        )
        if cursor.count < place.batches:
            raise StateError(
                f"Cannot resume: {name} ended after {cursor.count} batches, but {place.batches} had been "
                f"delivered. If its data is unchanged: {fix}"
            ) from failure
        ours, drew = self.latest() if from_start else None, global_states() != generators
        if ours and place.digest and (found := _difference(ours[1], place.digest[1], drew)):
            message = f"{name} gives other samples than when the state was saved: {found.what}. {fix}"
            if found.certain:
                raise StateError(f"Cannot resume: {message}")
            warnings.warn(f"It seems that {message}", stacklevel=2)

    def _note(self, samples: list[Any], count: int) -> None:
        if (left := (1 << (count - 1).bit_length()) - count) < self._span:
            self._keep(samples[-_DIGEST_SAMPLES:])
            if not left:
                self.digest = count, Digest.of(self._rows)

    def _keep(self, samples: list[Any]) -> None:
        with contextlib.suppress(Exception):  # a sample that cannot be looked into is still delivered
            self._rows.extend(map(row_of, samples))


class SharedStream(Stream):
    """A pass in the main process, where the training loop may use the stream's generators at any step.

    So its digest is of the last batches, and it keeps the generators that those met. A replay gives earlier
    batches other random numbers, which is harmless if it arrives at the same last ones.
    """

    def __init__(self, recipe: Recipe, collate: Callable[[Any], Any], after_load: bool) -> None:
        super().__init__(recipe, collate, after_load)
        self._noted = 0  # the last batch in the digest
        self._left: States = {}  # as the last batch left them
        self._used_by_loop: set[str] = set()
        batches = _DIGEST_SAMPLES // min(_SAMPLES_A_BATCH, recipe.batch_size or 1) + 1
        self._met: deque[tuple[int, States]] = deque(maxlen=batches)

    def fetch(self, _: Any = None) -> Any:
        before, number = global_states(), self.cursor.count + 1
        if before != self._left:
            self._used_by_loop.update(name for name, state in self._left.items() if before[name] != state)
        try:
            return super().fetch()
        finally:
            self._left = after = global_states()
            if met := {name: before[name] for name in self._used_by_loop if after[name] != before[name]}:
                self._met.append((number, met))

    def latest(self) -> tuple[int, Digest]:
        return self._noted, Digest.of(self._rows)

    def place(self, steps: int) -> Place:
        """After so many batches. The stream may be inside the next one."""
        snapshot = self.cursor.snapshot()
        if snapshot.batches:  # a resume replays too little for a digest
            return Place(steps, False, snapshot)
        digest = self.latest() if self._noted == steps else None
        return Place(steps, False, snapshot, digest=digest, shared=tuple(self._met))

    def _note(self, samples: list[Any], count: int) -> None:
        self._noted = count
        self._keep(samples[-(_SAMPLES_A_BATCH if count > _DIGEST_SAMPLES else _DIGEST_SAMPLES) :])


def _difference(ours: Digest, theirs: Digest, drew: bool) -> Difference | None:
    """A replay repeats the stream's random numbers, so a field that agrees may say nothing of the samples."""
    differing = tuple(
        field
        for field in ours.fields
        if field.pattern != "constant"
        and (found := compare(ours._replace(fields=(field,)), theirs))
        and not found.only_folders
    )
    if not (drew and differing):
        return compare(ours, theirs)
    ids_agree = any(f.discrete and f.pattern != "constant" for f in ours.fields if f not in differing)
    return compare(ours._replace(fields=differing, noisy=ids_agree), theirs)
