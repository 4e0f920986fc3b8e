"""The runs that an audit of a factory makes."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from loaderproof._audit.checkers.order import needs_another_seed, needs_more_epochs
from loaderproof._audit.data import AuditData, Epoch, FieldDigests, Names, RecordedEpoch
from loaderproof._audit.factory.ranks import run_ranks
from loaderproof._audit.options import Options
from loaderproof._audit.records.reading import read_record
from loaderproof._checkers.counts import repeats_in
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.errors import HostShort
from loaderproof._history import Breakdown, History
from loaderproof._remote.audit.program import (
    AuditProgram,
    Built,
    FieldsSeen,
    IndicesCounted,
    Progress,
    Run,
    Traced,
)
from loaderproof._remote.audit.recording.log import PATTERN
from loaderproof._util.errors import UsageError
from loaderproof_reports._text import nearest

# With these, even two files that are shuffled whole keep their order only once in a million audits.
_MORE_EPOCHS = 20


def validate(factory: str, options: Options) -> None:
    """Refuse at once what could only fail."""
    place, colon, name = factory.rpartition(":")
    if not (colon and place and name):
        if os.path.isfile(factory):
            raise UsageError(
                f"Name the function in {factory} that returns the loader: {factory}:make_loader."
            )
        raise UsageError(f"There is no folder {factory}; name one that record() wrote, or FILE.py:factory.")
    for file in (place, str(options.id).rpartition(":")[0] if options.id_is_function else ""):
        if file.endswith(".py") and not os.path.isfile(file):
            folder, wanted = os.path.split(file)
            beside = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
            raise UsageError(
                f"There is no file {file}{nearest(wanted, [n for n in beside if n.endswith('.py')])}"
            )
    if options.world_size % options.replicas:
        raise UsageError(f"--replicas {options.replicas} does not divide --world-size {options.world_size}.")


class FactoryRuns:
    """Fills `data` as it goes, so that what an interruption leaves can be checked."""

    def __init__(
        self, harness: Harness, factory: str, options: Options, progress: Callable[[str], None]
    ) -> None:
        self.data = AuditData(options=options, identified=options.id is not None)
        self._harness, self._factory, self._progress = harness, factory, progress
        self._runs, harness.timeout_scale = 0, options.timeout_scale

    def perform(self) -> None:
        """Raises UsageError if the loader cannot be built, or its samples cannot be known."""
        data, options = self.data, self.data.options
        usual = Run(title="", world_size=options.world_size, workers=options.workers)
        usual = replace(usual, max_batches=options.max_batches)
        for number in (1, 2):
            run = replace(usual, title=f"run {number} of 2", fields=number == 1, unset_epoch=number == 2)
            epochs: list[Epoch] = []
            data.runs.append(epochs)
            try:
                data.breakdown = (history := self._make(run, epochs)).breakdown
            except HostShort as shortage:
                data.shortage = str(shortage)
                return
            finally:
                data.unset = epochs.pop() if len(epochs) > run.epochs else None
                data.runs = [each for each in data.runs if each]
            if data.breakdown is not None:
                if data.breakdown.epoch is None:
                    raise UsageError(_explained(data.breakdown))
                return
            data.seeded = history.of(Built)[0].seeded
            data.digests += _field_digests(history.of(FieldsSeen), data.names)
        if any(each.steps for each in data.rank_epochs) and self._can_be_traced():
            _, data.traces = self._aside(replace(usual, title="random numbers", kind="rng"))
        self._on_one_rank(usual)
        if needs_another_seed(data):
            epochs, _ = self._aside(replace(usual, title="another seed", epochs=1, reseeded=True))
            data.reseeded = epochs[0] if epochs else None
        if needs_more_epochs(data):
            steps = min(options.max_batches or 10**9, 8 * max(options.workers, 1))
            run = replace(usual, title="more epochs", epochs=_MORE_EPOCHS + 1, max_batches=steps)
            data.longer, _ = self._aside(run)

    def _can_be_traced(self) -> bool:
        traits = self.data.traits
        # Accelerate reads a stream on one rank for all, and its random numbers are those of that rank.
        return traits.indexed or (traits.torch and self.data.identified and not traits.pads_batches)

    def _on_one_rank(self, usual: Run) -> None:
        data, options = self.data, self.data.options
        most = options.max_batches and options.max_batches * options.world_size
        run = replace(usual, title="one rank", kind="baseline", epochs=1, max_batches=most, fields=True)
        epochs: list[Epoch] = []
        try:
            # A model that is split needs all of its parts.
            run = replace(run, world_size=options.replicas, workers=min(options.workers, 1))
            breakdown = (history := self._make(run, epochs)).breakdown
        except (UsageError, HostShort) as error:
            data.no_baseline = f"the run on one rank failed ({error})"
            return
        if breakdown is not None:
            data.no_baseline = f"the run on one rank failed ({breakdown.message})"
        elif (alone := epochs[0].ranks[0]).workers > 1 and repeats_in(alone.keys):
            data.no_baseline = "the factory ignores num_workers"
        else:
            data.baseline = alone
            data.repeated_indices = sum(event.repeats for event in history.of(IndicesCounted)[:1])
            data.digests += [
                replace(s, epoch=None) for s in _field_digests(history.of(FieldsSeen), data.names)
            ]

    def _aside(self, run: Run) -> tuple[list[Epoch], list[Traced]]:
        """A run that uses the loader in ways that it need not bear. If it breaks, nothing is learnt."""
        epochs: list[Epoch] = []
        try:
            history = self._make(run, epochs)
        except (UsageError, HostShort):
            return [], []
        return ([], []) if history.breakdown else (epochs, history.of(Traced))

    def _make(self, run: Run, epochs: list[Epoch]) -> History[Any]:
        """`epochs` gets what was read, however the run ends."""
        folder, options = self._harness.new_folder(), self.data.options
        asked = {name: getattr(options, name) for name in ("args", "id", "id_is_function", "via")}
        program = AuditProgram(factory=self._factory, plan=run, folder=folder, **asked)
        self._runs += 1
        self._progress(run.title)
        try:
            return run_ranks(
                self._harness,
                program,
                self._runs,
                lambda latest: self._progress(run.title + _how_far(latest)),
            )
        finally:
            recorded: dict[int, list[RecordedEpoch]] = defaultdict(list)
            files = (read_record(path, self.data.names) for path in folder.glob(PATTERN))
            for file in sorted(filter(None, files), key=lambda file: file.header.rank):
                for number, each in enumerate(file.epochs):
                    recorded[number].append(each)
            epochs += [Epoch(f"epoch {at}", recorded[at], run.world_size) for at in sorted(recorded)]
            shutil.rmtree(folder, ignore_errors=True)


def _how_far(latest: Sequence[Progress]) -> str:
    if not latest:
        return ""
    last = min(latest, key=lambda event: (event.epoch, event.steps))
    total = f" of {last.total:,}" if last.total else " (no len: if it is endless, pass --max-batches)"
    return f": epoch {last.epoch}, {last.samples:,} samples a rank, step {last.steps:,}{total}"


def _explained(breakdown: Breakdown) -> str:
    details = "\n".join(str(text) for text in breakdown.evidence.values() if text and isinstance(text, str))
    if breakdown.kind == "raised":
        own = [line for line in details.splitlines() if line.startswith('  File "') and not _is_ours(line)]
        details = "\n".join(own[-3:])
    advice = "; if it is merely slow, raise --timeout-scale" * (breakdown.kind == "hung")
    return f"The loader could not be built: {breakdown.message}{advice}\n{details}".rstrip()


def _is_ours(frame: str) -> bool:
    return any(part in frame for part in ("/loaderproof/", "<frozen ", "/contextlib.py"))


def _field_digests(events: Sequence[FieldsSeen], names: Names) -> Iterator[FieldDigests]:
    by_worker: dict[tuple[int, int, int], list[FieldsSeen]] = defaultdict(list)
    for event in events:
        by_worker[event.rank, event.worker, event.epoch].append(event)
    for place, steps in by_worker.items():
        ids = [names.key(id) for step in steps for id in step.ids]
        fields = {
            name: [mark for step in steps for mark in step.fields[name]]
            for name in steps[0].fields
            if all(len(step.fields.get(name, ())) == len(step.ids) for step in steps)
        }
        if fields and ids:
            yield FieldDigests(*place, ids, fields)
