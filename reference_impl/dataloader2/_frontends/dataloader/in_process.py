"""An epoch with `num_workers=0`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dataloader2._core.topology import Topology, group_exists
from dataloader2._core.torch_imports import pin_as_torch
from dataloader2._frontends.dataloader import datapipes, reading, traps
from dataloader2._frontends.dataloader.cursor import END, Snapshot, load_own_state, own_state
from dataloader2._frontends.dataloader.indices import Indices
from dataloader2._frontends.dataloader.iterator import EpochIterator
from dataloader2._frontends.dataloader.position import Place, Position


class InProcessIterator(EpochIterator):
    _indices: Indices | None = None
    _stream: reading.SharedStream | None = None
    _fetch: Callable[[Any], Any]
    _unfinished = False  # whether a batch is being loaded, or was when an interrupt came
    _early: list[Any]  # the next batch of a stream, if a resume has taken it

    def __next__(self) -> Any:
        if self._prepares:
            self._prepare()
        if (batch := self._tracker.run(self._step)) is END:
            self._position.under_way = False
            raise StopIteration
        return pin_as_torch(batch) if self._pins else batch

    def _step(self) -> Any:
        if len(self._position.openings) == 1:
            self._note_opening()
            self._warn_of_same_order()
        if self._unfinished:  # as in torch, an iterator that goes on after Ctrl-C has lost that batch
            self._count()
        if (indices := None if self._indices is None else self._indices.take()) is END:
            return END
        self._unfinished, self._delivered = True, indices
        try:
            batch = self._early.pop() if self._early else self._fetch(indices)
        except Exception:
            self._count()
            raise
        if batch is not END:
            self._count()
        self._unfinished = False
        return batch

    def _count(self) -> None:
        """Only now, since a signal handler may take the state while the batch is being loaded."""
        self._position.steps, self._unfinished = self._position.steps + 1, False
        if self._indices is not None:
            self._position.checksum = self._indices.checksum

    def _open(self, position: Position, from_state: bool) -> None:
        recipe = self._options.recipe
        place, self._early = position.places[0] if position.places else Place(), []
        datapipes.shard(recipe.dataset, Topology.of() if group_exists() else Topology())
        if recipe.iterable:
            self._stream = reading.SharedStream(recipe, recipe.collate_fn, self._tracker.has_resumed)
            self._fetch = self._stream.fetch
        else:
            self._indices = Indices(self._options, position, self._tracker.has_resumed)
            reader = reading.threaded(recipe, recipe.collate_fn, self._tracker.warnings.warn)
            self._fetch = (
                reading.by_index(recipe, recipe.collate_fn)
                if reader is None
                else reading.guarded(reader.read)
            )
        if position.under_way:
            position.steps = max(position.steps, place.snapshot.batches)  # if it was saved inside a batch
            self._replay(lambda: self._restore(place), self._open_source, lambda: self._catch_up(place))
            return
        if from_state:
            self._restore(place)
            self._tracker.take_over(position)
        self._renew(position)
        self._tracker.run(self._start)

    def _start(self) -> None:
        """In torch's order, which decides what each takes from the generator."""
        position = self._position
        position.shared_seed = self._draw_shared_seed()
        if self._stream is not None:
            position.base_seed = self._draw_seed()
        self._note_opening()
        self._open_source()
        if self._stream is None:
            position.base_seed = self._draw_seed()

    def _open_source(self) -> None:
        datapipes.seed(self._options.recipe.dataset, self._position.shared_seed)
        if self._indices is not None:
            self._indices.open()
        elif self._stream is not None and not self._stream.cursor.ended:
            self._stream.cursor.open()

    def _restore(self, place: Place) -> None:
        if self._stream is not None and place.snapshot.state is not None:
            self._stream.cursor.restore(place.snapshot)
        if self._indices is not None:
            load_own_state(place.snapshot.state, "source", self._options.recipe.dataset)
            if self._position.sampler.state is not None:
                self._indices.cursor.restore(self._position.sampler)

    def _catch_up(self, place: Place) -> None:
        """A source may shuffle when it is first asked, so that is done here even if nothing is replayed."""
        position = self._position
        begun = len(position.openings) > 1
        if self._indices is not None:
            self._indices.replay(position)
            if begun and position.sampler.batches == position.steps:
                self._indices.cursor.take_early()
        elif self._stream is not None:
            self._stream.replay(place)
            if begun and place.snapshot.batches >= place.batches:
                self._early.append(self._stream.fetch())

    def _record(self) -> None:
        position = self._position
        if self._indices is not None:
            position.sampler = self._indices.cursor.snapshot([self._delivered] * self._unfinished)
            position.places = [Place(snapshot=Snapshot(state=own_state(self._options.recipe.dataset)))]
        elif self._stream is not None:
            position.places = [self._stream.place(position.steps)]
            if position.places[0].snapshot.batches > position.steps:
                self._tracker.warnings.warn(traps.INSIDE_A_BATCH)
