"""The runs that an audit of a factory makes."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from loaderproof._audit.factory.ranks import Reported, run_ranks
from loaderproof._audit.inside.part import Part, Run
from loaderproof._audit.judges.order import needs_another_seed, needs_more_epochs
from loaderproof._audit.judges.samples import repeats_in
from loaderproof._audit.options import Options
from loaderproof._audit.records.log import PATTERN
from loaderproof._audit.records.reading import read_record
from loaderproof._audit.study import Epoch, Names, Pass, Sighting, Study
from loaderproof._harness.controller.harness import Harness, free_port
from loaderproof._history import Breakdown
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
    """Fills `study` as it goes, so that what an interruption leaves can be judged."""

    def __init__(
        self, harness: Harness, factory: str, options: Options, progress: Callable[[str], None]
    ) -> None:
        self.study = Study(options=options, identified=options.id is not None)
        self._harness, self._factory, self._progress = harness, factory, progress
        self._runs = 0

    def perform(self) -> None:
        """Raises UsageError if the loader cannot be built, or its samples cannot be known."""
        study, options = self.study, self.study.options
        usual = Run(title="", world_size=options.world_size, workers=options.workers)
        usual = replace(usual, max_batches=options.max_batches)
        for number in (1, 2):
            run = replace(usual, title=f"run {number} of 2", sightings=number == 1, unset_epoch=number == 2)
            epochs: list[Epoch] = []
            study.runs.append(epochs)
            try:
                study.breakdown, events = self._make(run, epochs)
            finally:
                study.unset = epochs.pop() if len(epochs) > run.epochs else None
                study.runs = [each for each in study.runs if each]
            if study.breakdown is not None:
                if study.breakdown.epoch is None:
                    raise UsageError(_explained(study.breakdown))
                return
            study.seeded = events["built"][0]["seeded"]
            study.sightings += _sightings(events["sightings"], study.names)
        if any(each.steps for each in study.passes) and self._can_be_traced():
            _, study.traces = self._aside(replace(usual, title="random draws", kind="draws"), "trace")
        self._on_one_rank(usual)
        if needs_another_seed(study):
            epochs, _ = self._aside(replace(usual, title="another seed", epochs=1, reseeded=True))
            study.reseeded = epochs[0] if epochs else None
        if needs_more_epochs(study):
            steps = min(options.max_batches or 10**9, 8 * max(options.workers, 1))
            run = replace(usual, title="more epochs", epochs=_MORE_EPOCHS + 1, max_batches=steps)
            study.longer, _ = self._aside(run)

    def _can_be_traced(self) -> bool:
        traits = self.study.traits
        # Accelerate reads a stream on one rank for all, and its draws are those of that rank.
        return traits.indexed or (traits.torch and self.study.identified and not traits.pads_batches)

    def _on_one_rank(self, usual: Run) -> None:
        study, options = self.study, self.study.options
        most = options.max_batches and options.max_batches * options.world_size
        run = replace(usual, title="one rank", kind="baseline", epochs=1, max_batches=most, sightings=True)
        epochs: list[Epoch] = []
        try:
            # A model that is split needs all of its parts.
            run = replace(run, world_size=options.replicas, workers=min(options.workers, 1))
            breakdown, events = self._make(run, epochs)
        except UsageError as error:
            study.no_baseline = f"the run on one rank failed ({error})"
            return
        if breakdown is not None:
            study.no_baseline = f"the run on one rank failed ({breakdown.message})"
        elif (alone := epochs[0].passes[0]).workers > 1 and repeats_in(alone.keys):
            study.no_baseline = "the factory does not heed num_workers"
        else:
            study.baseline = alone
            study.repeated_indices = sum(event["repeats"] for event in events["indices"][:1])
            study.sightings += [replace(s, epoch=None) for s in _sightings(events["sightings"], study.names)]

    def _aside(self, run: Run, kind: str = "") -> tuple[list[Epoch], list[Reported]]:
        """A run that uses the loader in ways that it need not bear. If it breaks, nothing is learnt."""
        epochs: list[Epoch] = []
        try:
            breakdown, events = self._make(run, epochs)
        except UsageError:
            return [], []
        return ([], []) if breakdown else (epochs, events[kind])

    def _make(self, run: Run, epochs: list[Epoch]) -> tuple[Breakdown | None, dict[str, list[Reported]]]:
        """`epochs` gets what was read, however the run ends."""
        folder, port = self._harness.new_folder(), free_port()
        common: dict[str, Any] = {"factory": self._factory, "options": self.study.options, "run": run}
        parts = [Part(rank=rank, folder=folder, port=port, **common) for rank in range(run.world_size)]
        self._runs += 1
        self._progress(run.title)
        try:
            breakdown, reports = run_ranks(
                self._harness, parts, self._runs, lambda latest: self._progress(run.title + _how_far(latest))
            )
            by_kind = defaultdict(list)
            for report in reports:
                by_kind[report.kind].append({**report.data, "rank": report.rank})
            return breakdown, by_kind
        finally:
            passes: dict[int, list[Pass]] = defaultdict(list)
            files = (read_record(path, self.study.names) for path in folder.glob(PATTERN))
            for file in sorted(filter(None, files), key=lambda file: file.header.rank):
                for number, each in enumerate(file.passes):
                    passes[number].append(each)
            epochs += [Epoch(f"epoch {at}", passes[at], run.world_size) for at in sorted(passes)]
            shutil.rmtree(folder, ignore_errors=True)


def _how_far(latest: Sequence[Reported]) -> str:
    if not latest:
        return ""
    last = min(latest, key=lambda event: (event["epoch"], event["steps"]))
    total = f" of {last['total']:,}" if last["total"] else " (no len: if it is endless, pass --max-batches)"
    return f": epoch {last['epoch']}, {last['samples']:,} samples a rank, step {last['steps']:,}{total}"


def _explained(breakdown: Breakdown) -> str:
    details = "\n".join(str(text) for text in breakdown.evidence.values() if text and isinstance(text, str))
    if breakdown.kind == "raised":
        own = [line for line in details.splitlines() if line.startswith('  File "') and not _is_ours(line)]
        details = "\n".join(own[-3:])
    advice = "; if it is merely slow, raise --timeout-scale" * (breakdown.kind == "hung")
    return f"The loader could not be built: {breakdown.message}{advice}\n{details}".rstrip()


def _is_ours(frame: str) -> bool:
    return any(part in frame for part in ("/loaderproof/", "<frozen ", "/contextlib.py"))


def _sightings(events: Sequence[Reported], names: Names) -> Iterator[Sighting]:
    """Steps are given to the workers in turn."""
    for event in events:
        workers = max(event["workers"] or 0, 1)
        for worker in range(workers):
            steps = [step for step in event["steps"] if step["step"] % workers == worker]
            ids = [names.key(id) for step in steps for id in step["ids"]]
            fields = {
                name: [mark for step in steps for mark in step["fields"][name]]
                for name in (steps[0]["fields"] if steps else ())
                if all(len(step["fields"].get(name, ())) == len(step["ids"]) for step in steps)
            }
            if fields and ids:
                yield Sighting(event["rank"], worker, event["epoch"], ids, fields)
