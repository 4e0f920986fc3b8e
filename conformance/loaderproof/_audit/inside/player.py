"""One rank of an audit: it builds the user's loader, reads it, and writes a record of it."""

import contextlib
import inspect
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from loaderproof._adapters.loading import AdapterError, import_named
from loaderproof._audit.identity.content import Splitter
from loaderproof._audit.identity.ids import Identifier, IdError
from loaderproof._audit.inside import tracing
from loaderproof._audit.inside.calling import arguments_for, join_group
from loaderproof._audit.inside.frameworks import prepared
from loaderproof._audit.inside.part import Part, Report
from loaderproof._audit.records.log import Log
from loaderproof._audit.traits import Traits, epoch_setters, length, parts, torch_loader, traits_of
from loaderproof._contract import Unsupported
from loaderproof._history.events import Phase
from loaderproof._remote.program import Process

_SIGHTINGS = 2048
_UNSET_STEPS = 32
_MOST_SAMPLES = 100_000_000
_PROGRESS_SECONDS = 0.25


class Player:
    """What the user must mend before there can be a verdict is raised as Unsupported."""

    def __init__(self, rank: Process, part: Part) -> None:
        self.rank, self.part, self.run = rank, part, part.run
        self._next_progress = 0.0

    def play(self) -> None:
        self.rank.record(Phase("in the start of its process group"))
        join_group(self.part)
        with self._charged("the import"):
            self._factory = import_named(self.part.factory)
            id = self.part.options.id
            self._id = import_named(str(id)) if self.part.options.id_is_function else id
            self._arguments, named = arguments_for(self._factory, self.part)
        loader = self._build()
        self._report("built", seeded="seed" in named and self._arguments["seed"] is not None)
        if self.run.kind == "draws":
            self._trace(loader)
            return
        self._log = Log(self.part.folder, "audit", self.part.rank, self.run.world_size, id)
        for number in range(self.run.epochs):
            if number and isinstance(loader, Iterator):
                loader = self._build()
            with self._charged("epoch", number):
                _set_epoch(loader, number)
                self._read(loader, number, self.run.max_batches)
        if self.run.unset_epoch and epoch_setters(loader) and not isinstance(loader, Iterator):
            with contextlib.suppress(Exception):  # a loader may insist on the call
                self._read(loader, self.run.epochs, min(self.run.max_batches or _UNSET_STEPS, _UNSET_STEPS))
        if self.run.kind == "baseline":
            self._count_repeated_indices(loader)

    @contextlib.contextmanager
    def _charged(self, during: str, epoch: int | None = None) -> Iterator[None]:
        during = during if epoch is None else f"epoch {epoch}"
        self.rank.record(Phase(f"in {during}", epoch))
        with self.rank.calling(during, epoch):
            try:
                yield
            except (AdapterError, IdError) as error:
                raise Unsupported(str(error)) from None

    def _report(self, kind: str, **data: Any) -> None:
        self.rank.record(Report(kind, data))

    def _build(self) -> Any:
        with self._charged("the factory"):
            made = self._factory(**self._arguments)
            if inspect.isgeneratorfunction(self._factory):  # none of its code has run yet
                made = chain(list(islice(made, 1)), made)
        with self._charged(f"--via {self.part.options.via}" if self.part.options.via else "the factory"):
            loader = prepared(made, self.part)
        if self.run.kind == "baseline":
            _make_baseline(loader)
        return loader

    def _traits(self, loader: Any) -> Traits:
        traits = traits_of(loader)
        if traits.workers is None and "num_workers" in self._arguments:
            return replace(traits, workers=self.run.workers)
        return traits

    def _read(self, loader: Any, epoch: int, most: int | None) -> None:
        traits, expected = self._traits(loader), length(loader)
        identify, number = Identifier(self._id, traits), self._log.begin(traits, expected, epoch)
        sightings: list[dict[str, Any]] = []
        steps = samples = 0
        for steps, batch in enumerate(islice(loader, most), 1):
            if steps - 1 == expected and not hasattr(loader, "__iter__"):
                found = f"{self.part.factory} returned a dataset, which goes on past its len"
                raise Unsupported(f"{found}; return the loader that reads it.")
            self._log.batch(number, ids := identify(batch))
            if self.run.sightings and self._id is not None and samples < _SIGHTINGS:
                with contextlib.suppress(Exception):  # with an id, the content need not be readable
                    fields = tracing.marks(identify.splitter.columns(batch))
                    sightings.append({"step": steps - 1, "ids": ids, "fields": fields})
            samples += len(ids)
            if samples > _MOST_SAMPLES:
                raise Unsupported(
                    f"An epoch has over {_MOST_SAMPLES:,} samples; bound it with --max-batches."
                )
            self._progress(epoch, steps, samples, expected if most is None else min(most, expected or most))
        if steps != most:
            self._log.end(number)
        if sightings:
            self._report("sightings", epoch=epoch, workers=traits.workers, steps=sightings)

    def _progress(self, epoch: int, steps: int, samples: int, total: int | None) -> None:
        if (now := time.monotonic()) >= self._next_progress:
            self._next_progress = now + _PROGRESS_SECONDS
            self._report("progress", epoch=epoch, steps=steps, samples=samples, total=total)

    def _count_repeated_indices(self, loader: Any) -> None:
        """Equal content may be a true duplicate, but an index that comes twice is the sampler's doing."""
        if self._id is None and traits_of(loader).indexed and (steps := length(loader)):
            inner = torch_loader(loader)
            with contextlib.suppress(Exception):
                batches = islice(inner.batch_sampler, min(steps, self.run.max_batches or steps))
                seen, repeats = bytearray(len(inner.dataset)), 0
                for index in (index for batch in batches for index in batch):
                    repeats += seen[index]
                    seen[index] = 1
                self._report("indices", repeats=repeats)

    def _trace(self, loader: Any) -> None:
        traits, inner = traits_of(loader), torch_loader(loader)
        with self._charged("epoch", 0):
            _set_epoch(loader, 0)
            tracing.trace(inner, traits.indexed)
            splitter = Splitter(traits)
            for epoch in range(2 if traits.indexed else 1):
                _set_epoch(loader, epoch)
                for worker, states, batch in islice(inner, tracing.STEPS * max(inner.num_workers, 1)):
                    fields = tracing.marks(splitter.columns(batch)) if traits.indexed else {}
                    self._report("trace", epoch=epoch, worker=worker, states=states, fields=fields)


def _make_baseline(loader: Any) -> None:
    """The measure for the other runs: all of the data, through one worker, whatever the factory heeds."""
    if (inner := torch_loader(loader)) is not None:
        vars(inner).update(num_workers=min(inner.num_workers, 1), drop_last=False, _iterator=None)
        if type(inner.batch_sampler).__name__ == "BatchSampler":
            inner.batch_sampler.drop_last = False
    for part in parts(loader).values():
        if type(part).__name__ == "MultiProcessingReadingService":
            part.num_workers = min(part.num_workers, 1)


def _set_epoch(loader: Any, number: int) -> None:
    for part in reversed(epoch_setters(loader).values()):  # an outer one has the last word
        part.set_epoch(number)
