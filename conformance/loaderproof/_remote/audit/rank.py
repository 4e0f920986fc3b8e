"""One rank of an audit: it builds the user's loader, reads it, and writes a record of it."""

import contextlib
import inspect
import pickle
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from loaderproof._adapters.loading import AdapterError, import_named
from loaderproof._contract import Unsupported
from loaderproof._history.events import Phase
from loaderproof._history.traits import Traits
from loaderproof._remote.audit import tracing
from loaderproof._remote.audit.calling import arguments_for, join_group
from loaderproof._remote.audit.frameworks import prepared
from loaderproof._remote.audit.identity.content import Splitter, field_marks
from loaderproof._remote.audit.identity.datasets import index_space
from loaderproof._remote.audit.identity.ids import IdError
from loaderproof._remote.audit.inspection import (
    attribute,
    epoch_setters,
    has_own_iterator,
    length,
    parts,
    torch_loader,
    traits_of,
)
from loaderproof._remote.audit.program import (
    AuditProgram,
    Built,
    IndicesCounted,
    Progress,
    Traced,
)
from loaderproof._remote.audit.recording.recorder import EpochRecorder, Recorder, Settings
from loaderproof._remote.program import Process

_FIELD_SAMPLES = 2048
_UNSET_STEPS = 32
_MOST_SAMPLES = 100_000_000
_PROGRESS_SECONDS = 0.25


class AuditRank:
    """What the user must fix before there can be a verdict is raised as Unsupported."""

    def __init__(self, process: Process, program: AuditProgram) -> None:
        self.process, self.program, self.plan = process, program, program.plan
        self._next_progress = 0.0

    def run(self) -> None:
        self.process.record(Phase("in the start of its process group"))
        join_group(self.program, self.process.index, self.process.run_spec.port)
        with self._charged("the import"):
            self._factory = import_named(self.program.factory)
            id = self.program.id
            self._id = import_named(str(id)) if self.program.id_is_function else id
            self._arguments, named = arguments_for(self._factory, self.program, self.process.index)
        seed = self._arguments.get("seed")
        for offset in self.plan.seed_offsets:
            if offset and isinstance(seed, int):
                self._arguments["seed"] = seed + offset
            loader = self._build()
            resumable = all(callable(attribute(loader, name)) for name in ("state_dict", "load_state_dict"))
            self.process.record(
                Built("seed" in named and seed is not None, "num_workers" in self._arguments, resumable)
            )
            if self.plan.kind == "rng":
                self._trace(loader)
            else:
                self._read_epochs(loader)

    def _read_epochs(self, loader: Any) -> None:
        plan, fields = self.plan, _FIELD_SAMPLES * self.plan.fields
        settings = Settings(id=self._id, tokens=self.program.tokens, field_steps=fields, field_samples=fields)
        self._recorder = Recorder(self.program.folder, "audit", settings)
        if plan.load:
            with self._charged("load_state_dict"):
                loader.load_state_dict(
                    pickle.loads(plan.load[self.process.index % len(plan.load)].read_bytes())
                )
        for number in range(plan.first_epoch, plan.epochs):
            if number > plan.first_epoch and isinstance(loader, Iterator):
                loader = self._build()
            with self._charged("epoch", number):
                if number > plan.first_epoch or plan.sets_loaded_epoch:
                    _set_epoch(loader, number)
                self._read(loader, number, plan.max_batches)
        if self.plan.unset_epoch and epoch_setters(loader) and not isinstance(loader, Iterator):
            with contextlib.suppress(Exception):  # a loader may insist on the call
                self._read(loader, self.plan.epochs, min(self.plan.max_batches or _UNSET_STEPS, _UNSET_STEPS))
        if self.plan.kind == "baseline":
            self._count_repeated_indices(loader)

    @contextlib.contextmanager
    def _charged(self, during: str, epoch: int | None = None) -> Iterator[None]:
        during = during if epoch is None else f"epoch {epoch}"
        self.process.record(Phase(f"in {during}", epoch))
        with self.process.calling(during, epoch):
            try:
                yield
            except (AdapterError, IdError) as error:
                raise Unsupported(str(error)) from None

    def _build(self) -> Any:
        with self._charged("the factory"):
            made = self._factory(**self._arguments)
            if inspect.isgeneratorfunction(self._factory):  # none of its code has run yet
                made = chain(list(islice(made, 1)), made)
        with self._charged(f"--via {self.program.via}" if self.program.via else "the factory"):
            loader = prepared(made, self.program)
        if self.plan.kind == "baseline":
            _make_baseline(loader)
        return loader

    def _traits(self, loader: Any) -> Traits:
        traits = traits_of(loader)
        if traits.workers is None and "num_workers" in self._arguments:
            return replace(traits, workers=self.plan.workers)
        return traits

    def _read(self, loader: Any, epoch: int, most: int | None) -> None:
        traits, expected = self._traits(loader), length(loader)
        space = None
        if traits.indexed and self.plan.fields and not epoch:
            with contextlib.suppress(Exception):  # it only helps to name a cause
                space = index_space(torch_loader(loader).dataset, self.program.folder)
        recorded = EpochRecorder(self._recorder, traits, {"len": expected, "epoch": epoch}, space)
        steps = samples = 0
        for steps, batch in enumerate(islice(loader, most), 1):
            if steps - 1 == expected and not hasattr(loader, "__iter__"):
                found = f"{self.program.factory} returned a dataset, which goes on past its len"
                raise Unsupported(f"{found}; return the loader that reads it.")
            samples += recorded.step(batch)
            self._save(loader, epoch, steps)
            if samples > _MOST_SAMPLES:
                raise Unsupported(
                    f"An epoch has over {_MOST_SAMPLES:,} samples; bound it with --max-batches."
                )
            self._progress(epoch, steps, samples, expected if most is None else min(most, expected or most))
        if steps != most:
            recorded.end()
            self._save(loader, epoch, None)

    def _save(self, loader: Any, epoch: int, step: int | None) -> None:
        for save in self.plan.saves:
            if (save.epoch, save.step) == (epoch, step):
                save.file(self.process.index).write_bytes(pickle.dumps(loader.state_dict()))

    def _progress(self, epoch: int, steps: int, samples: int, total: int | None) -> None:
        if (now := time.monotonic()) >= self._next_progress:
            self._next_progress = now + _PROGRESS_SECONDS
            self.process.record(Progress(epoch, steps, samples, total))

    def _count_repeated_indices(self, loader: Any) -> None:
        """Equal content may be a true duplicate, but an index that comes twice is the sampler's doing."""
        if self._id is None and traits_of(loader).indexed and (steps := length(loader)):
            inner = torch_loader(loader)
            with contextlib.suppress(Exception):
                batches = islice(inner.batch_sampler, min(steps, self.plan.max_batches or steps))
                seen, repeats = bytearray(len(inner.dataset)), 0
                for index in (index for batch in batches for index in batch):
                    repeats += seen[index]
                    seen[index] = 1
                self.process.record(IndicesCounted(repeats))

    def _trace(self, loader: Any) -> None:
        traits, inner = traits_of(loader), torch_loader(loader)
        with self._charged("epoch", 0):
            _set_epoch(loader, 0)
            if inner is None or has_own_iterator(inner):
                if tracing.trace_dataset(loader, self.process.record):
                    deque(islice(loader, tracing.STEPS * max(self.plan.workers, 1)), 0)
                return
            tracing.trace(inner, traits.indexed)
            splitter = Splitter(traits)
            for epoch in range(2 if traits.indexed else 1):
                _set_epoch(loader, epoch)
                for worker, states, batch in islice(inner, tracing.STEPS * max(inner.num_workers, 1)):
                    fields = field_marks(splitter.columns(batch)) if traits.indexed else {}
                    self.process.record(Traced(epoch, worker, states, fields))


def _make_baseline(loader: Any) -> None:
    """The measure for the other runs: all of the data, through one worker, whatever the factory supports."""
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
