"""The runs that an audit of a factory makes."""

import os
import shutil
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from loaderproof._audit.checkers import check, ranks_disagree
from loaderproof._audit.checkers.order import ENOUGH_EPOCHS, needs_another_seed, needs_more_epochs
from loaderproof._audit.data import AuditData, Epoch, RecordedEpoch, ShowProgress, field_digests
from loaderproof._audit.factory.ranks import run_ranks
from loaderproof._audit.factory.resuming import ResumeRuns
from loaderproof._audit.options import Options
from loaderproof._audit.records.reading import read_record
from loaderproof._checkers.counts import repeats_in
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.errors import HostShort
from loaderproof._history import Breakdown, History
from loaderproof._remote.audit.program import (
    SEED,
    AuditProgram,
    Built,
    IndicesCounted,
    Progress,
    Run,
    Traced,
)
from loaderproof._remote.audit.recording.log import PATTERN
from loaderproof._util.errors import UsageError
from loaderproof_reports._text import count, nearest

# Not the next seed, which many samplers give to the next epoch.
_SEED_STEP = 1000
_FURTHER_SECONDS = 60.0
_SEEDS_AND_EPOCHS = {"regular": (2, 5), "irregular": (5, 8)}
"""Where batches or shards depend on the samples, a fault may show in only a few epochs."""


def validate(factory: str, options: Options) -> None:
    """Refuse at once what could only fail."""
    place, colon, name = factory.rpartition(":")
    if not (colon and place and name):
        if os.path.isfile(factory):
            raise UsageError(
                f"Name the function in {factory} that returns the loader: {factory}:make_loader."
            )
        raise UsageError(f"There is no folder {factory}; name one that record() wrote, or FILE.py:factory.")
    held_out, colon, name = (options.held_out or "").rpartition(":")
    if options.held_out is not None and not (colon and held_out and name):
        raise UsageError(f"--held-out takes FILE.py:factory, not {options.held_out!r}.")
    for file in (place, held_out, str(options.id).rpartition(":")[0] if options.id_is_function else ""):
        require_file(file)
    if options.world_size % (options.nodes or 1):
        raise UsageError(f"--nodes {options.nodes} does not divide --world-size {options.world_size}.")
    if options.world_size % options.replicas:
        raise UsageError(f"--replicas {options.replicas} does not divide --world-size {options.world_size}.")


def require_file(file: str) -> None:
    if file.endswith(".py") and not os.path.isfile(file):
        folder, wanted = os.path.split(file)
        beside = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        raise UsageError(
            f"There is no file {file}{nearest(wanted, [n for n in beside if n.endswith('.py')])}"
        )


class FactoryRuns:
    """Fills `data` as it goes, so that what an interruption leaves can be checked."""

    def __init__(self, harness: Harness, factory: str, options: Options, progress: ShowProgress) -> None:
        self.data = AuditData(options=options, identified=options.id is not None)
        self._harness, self._factory, self._progress = harness, factory, progress
        self._runs, harness.timeout_scale = 0, options.timeout_scale

    def perform(self) -> None:
        """Raises UsageError if the loader cannot be built, or its samples cannot be known."""
        try:
            self._perform()
        except HostShort as shortage:
            self.data.omitted["CORE-01"] = f"the later runs were not made: {shortage}"

    def _perform(self) -> None:
        data, options = self.data, self.data.options
        usual = Run(title="", world_size=options.world_size, workers=options.workers)
        usual = replace(usual, nodes=options.nodes or 1, max_batches=options.max_batches)
        started = time.monotonic()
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
            data.seeded = (built := history.of(Built)[0]).seeded
        epoch_seconds = (time.monotonic() - started) / 4
        if data.identified:
            data.digests += [
                seen for at, epoch in enumerate(data.runs[0]) for seen in field_digests(epoch, at)
            ]
        self._on_one_rank(usual)
        if not any(each.steps for each in data.rank_epochs):
            return
        # Where LOCAL_RANK is the rank, a seed that is made from it looks right.
        several = options.nodes or next(
            n for n in range(min(2, usual.world_size), usual.world_size + 1) if usual.world_size % n == 0
        )
        if usual.world_size > 1 and options.nodes != 1:
            several = self._on_other_nodes(usual, several)
        if usual.world_size > 1 and ranks_disagree(data):
            run = replace(usual, title="one seed for hash()", hash_alike=True, fields=True)
            epochs, breakdown = self._attempt(run, like_the_first=True)
            data.hashed_alike = () if breakdown else epochs
        if self._can_be_traced() and not options.evaluation:
            _, data.traces = self._aside(replace(usual, title="random numbers", kind="rng", nodes=several))
        if options.held_out is not None:
            self._held_out(usual, options.held_out)
        self._further(usual, epoch_seconds)
        if built.resumable and not data.traits.once and len(data.runs[0]) > 1:
            ResumeRuns(data, usual, self._attempt, self._harness.new_folder).perform(built.takes_workers)
        if data.reseeded is None and needs_another_seed(data):
            epochs, _ = self._aside(
                replace(usual, title="another seed", epochs=1, seed_offsets=(_SEED_STEP,))
            )
            data.reseeded = epochs[0] if epochs else None
        if needs_more_epochs(data):
            steps = min(options.max_batches or 10**9, 8 * max(options.workers, 1))
            run = replace(usual, title="more epochs", epochs=ENOUGH_EPOCHS + 1, max_batches=steps)
            data.longer, _ = self._aside(run)

    def _on_other_nodes(self, usual: Run, several: int) -> int:
        """Gives the most nodes on which the loader has run."""
        nodes = 1 if usual.nodes > 1 else several
        run = replace(usual, title=f"on {count(nodes, 'node')}", nodes=nodes, epochs=1)
        epochs, breakdown = self._attempt(run, like_the_first=True)
        if breakdown is not None:
            advice = "; pass --nodes 1 if the job never has more" * (nodes > 1)
            self.data.omitted["SHARD-01"] = f"the run {run.title} failed ({breakdown.message}){advice}"
            return usual.nodes
        self.data.other_nodes = replace(epochs[0], title=f"epoch 0 {run.title}")
        return several

    def _held_out(self, usual: Run, factory: str) -> None:
        epochs: list[Epoch] = []
        history = self._make(replace(usual, title="held-out data", epochs=1, fields=True), epochs, 1, factory)
        if history.breakdown is not None:
            raise UsageError(f"--held-out: {_explained(history.breakdown)}")
        self.data.held_out[factory.rpartition(os.sep)[2]] = epochs

    def _further(self, usual: Run, epoch_seconds: float) -> None:
        data, options, traits = self.data, self.data.options, self.data.traits
        regular = traits.indexed and not traits.own_sampler
        seeds, epochs = _SEEDS_AND_EPOCHS["regular" if regular else "irregular"]
        affordable = int(_FURTHER_SECONDS / epoch_seconds)
        epochs = options.epochs or min(epochs, max(affordable // 2, 2))
        seeds = (options.seeds or min(seeds, max(affordable // epochs, 1))) if data.seeded else 1
        if (seeds, epochs) == (1, 2) or options.evaluation:
            return
        if not (options.seeds or options.epochs) and any(
            v.failed and v.requirement != "SEED-03" for v in check(data)
        ):
            return  # there is enough to fix
        offsets = tuple(range(0, seeds * _SEED_STEP, _SEED_STEP))
        found, breakdown = self._attempt(
            replace(usual, title="more epochs and seeds", epochs=epochs, seed_offsets=offsets)
        )
        if breakdown is not None:
            data.omitted["CORE-04"] = f"the run of more epochs and seeds failed ({breakdown.message})"
            return
        seed = options.args.get("seed", SEED)
        for at, offset in enumerate(offsets):
            prefix = f"seed {seed}{f' + {offset}' * bool(offset)}, " * data.seeded
            own = found[at * epochs : (at + 1) * epochs]
            data.further.append(
                [replace(epoch, title=f"{prefix}epoch {number}") for number, epoch in enumerate(own)]
            )
        data.reseeded = data.further[1][0] if seeds > 1 else None

    def _can_be_traced(self) -> bool:
        traits = self.data.traits
        if traits.dataloader2:
            return True
        # Accelerate reads a stream on one rank for all, and its random numbers are those of that rank.
        return traits.indexed or (traits.torch and self.data.identified and not traits.pads_batches)

    def _on_one_rank(self, usual: Run) -> None:
        data, options = self.data, self.data.options
        most = options.max_batches and options.max_batches * options.world_size
        run = replace(usual, title="one rank", kind="baseline", epochs=1, max_batches=most, fields=True)
        epochs: list[Epoch] = []
        try:
            # A model that is split needs all of its parts.
            run = replace(run, world_size=options.replicas, nodes=1, workers=min(options.workers, 1))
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
            data.digests += field_digests(Epoch("", [alone], 1), None) if data.identified else ()

    def _attempt(self, run: Run, like_the_first: bool = False) -> tuple[list[Epoch], Breakdown | None]:
        epochs: list[Epoch] = []
        try:
            return epochs, self._make(run, epochs, 1 if like_the_first else None).breakdown
        except UsageError as error:
            return [], Breakdown("raised", str(error))

    def _aside(self, run: Run) -> tuple[list[Epoch], list[Traced]]:
        """A run that uses the loader in ways that it need not bear. If it breaks, nothing is learnt."""
        epochs: list[Epoch] = []
        try:
            history = self._make(run, epochs)
        except (UsageError, HostShort):
            return [], []
        return ([], []) if history.breakdown else (epochs, history.of(Traced))

    def _make(
        self, run: Run, epochs: list[Epoch], repeat: int | None = None, factory: str | None = None
    ) -> History[Any]:
        """`epochs` gets what was read, however the run ends. `repeat` fixes the ranks' first RNG states."""
        folder, options = self._harness.new_folder(), self.data.options
        asked = {name: getattr(options, name) for name in ("args", "id", "id_is_function", "tokens", "via")}
        program = AuditProgram(
            factory=factory or self._factory, plan=run, folder=folder, lenient=bool(factory), **asked
        )
        self._runs += 1
        self._progress(run.title)
        try:
            return run_ranks(
                self._harness,
                program,
                repeat or self._runs,
                lambda latest: self._progress(run.title + _how_far(latest)),
            )
        finally:
            recorded: dict[int, list[RecordedEpoch]] = defaultdict(list)
            files = (read_record(path, self.data.names, []) for path in folder.glob(PATTERN))
            for file in sorted(filter(None, files), key=lambda file: file.header.rank):
                for number, each in enumerate(
                    file.epochs, run.first_epoch + file.header.restart * run.epochs
                ):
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
