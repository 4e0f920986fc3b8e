"""One implementation in one variant on one configuration: its calibration, rounds and measurement."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from loaderproof import Unsupported
from loaderproof.bench_api import Harness, HarnessError
from loaderproof_bench._measure.calibration import Trial, remote_round_seconds, smallest_size
from loaderproof_bench._measure.checksum import checksum_fault
from loaderproof_bench._measure.failures import RowFailed, finish, recording_failure
from loaderproof_bench._measure.memory import watch_memory
from loaderproof_bench._measure.metrics import ceiling_metrics, round_metrics, window_seconds
from loaderproof_bench._measure.plan import Configuration, Plan
from loaderproof_bench._remote.round import Contents, Figures, Measured, Round, SecondEpoch
from loaderproof_bench._workloads.train import Train
from loaderproof_reports._formats.benchmarks import (
    MB_PER_SECOND,
    SAMPLES_PER_SECOND,
    STEP_TIME,
    Measurement,
    Variant,
)
from loaderproof_reports._formats.machine import usable_cores

# A loader that starts this slowly may do it again for each epoch, so it gets few second epochs.
_SLOW_START_SECONDS = 0.5
# A second epoch adds a third to a round, and its metrics need fewer values than throughput does.
_ROUNDS_OF_ONE_EPOCH = 3
# No comparison of runs tests the ceiling.
_QUICK_CEILING_ROUNDS = 2
# A training step is slow, so a round of the usual length would fit into a loader's prefetch.
_LONGER_FOR_TRAINING = 5


@dataclass(frozen=True)
class Candidate:
    name: str
    harness: Harness | None
    problem: str = ""
    """Why there is no harness."""


class Row:
    _ROUNDS_OF_SILENCE = 4

    def __init__(
        self, candidate: Candidate, variant: Variant, config: Configuration, plan: Plan, data: Path
    ) -> None:
        self.candidate, self.config, self.plan = candidate, config, plan
        self.measurement = Measurement(
            implementation=candidate.name,
            version=candidate.harness.description["version"] if candidate.harness else "",
            variant=variant,
            workload=config.name,
            world_size=config.world_size,
            workers=config.workers,
            batch_size=config.batch_size,
            device=plan.device,
            status="not_run",
        )
        alone = variant == "ceiling"
        self._trains = issubclass(config.workload, Train)
        ranks, workers = (1, 0) if alone else (config.world_size, config.workers)
        ranks = config.world_size if self._trains else ranks
        step_seconds, shuffle = plan.step_ms / 1000, config.workload.shuffle and not alone
        self.round = Round(
            workload=config.spec,
            data=data,
            size=smallest_size(ranks, workers, config.batch_size, quick=plan.quick, shuffled=shuffle),
            ranks=ranks,
            workers=workers,
            batch_size=config.batch_size,
            shuffle=shuffle,
            seed=0,
            device="cpu" if alone else plan.device,
            step_seconds=step_seconds,
            training_steps=max(4 * workers, 4, math.ceil(plan.round_seconds / 2 / step_seconds)),
        )
        self.workdir: Path | None = None
        self._contents: list[float] | None = None
        self._starts_slowly = False
        self._round_seconds = plan.round_seconds * (_LONGER_FOR_TRAINING if self._trains else 1)
        self._smallest_size, self._remote = self.round.size, False
        self._least_size: int | None = None
        """While the first round serves as the trials, the size below which they do not go."""

    def __str__(self) -> str:
        name, variant = self.candidate.name, self.measurement.variant
        return name if variant == "ceiling" else f"{name} {variant}"

    @property
    def harness(self) -> Harness:
        if self.candidate.harness is None:
            raise HarnessError(self.candidate.problem)
        return self.candidate.harness

    @property
    def active(self) -> bool:
        """A row that is `not_run` with a message has been given up."""
        row = self.measurement
        return row.status == "ok" or (row.status == "not_run" and not row.message)

    def calibrate(self) -> None:
        with recording_failure(self.measurement):
            self.choose_features()
            if len(recipes := self._recipes()) == 1:
                # The first round is repeated until its size fits. A quick one is only ever enlarged.
                self._least_size = None if self.plan.quick else self.round.size
                return
            _, fastest = max(map(self._fitted, recipes), key=lambda each: each[0])
            if fastest != self.round:
                self.discard_files()
            self._follow(fastest)

    def measure(self, number: int, *, one_epoch: bool = False) -> None:
        if self.plan.quick and self.measurement.variant == "ceiling" and number >= _QUICK_CEILING_ROUNDS:
            return
        with recording_failure(self.measurement):
            second_epoch = None if one_epoch else self._second_epoch(number)
            ranks, memory = self._run(replace(self.round, second_epoch=second_epoch))
            while self._resize(self._size_after(number, ranks)):
                ranks, memory = self._run(replace(self.round, second_epoch=second_epoch))
            self._starts_slowly |= not number and ranks[0]["first_batch"] > _SLOW_START_SECONDS
            metrics = round_metrics(ranks) | memory
            if self.measurement.variant == "ceiling" and self._trains:
                metrics = {name: metrics[name] for name in (SAMPLES_PER_SECOND, MB_PER_SECOND, STEP_TIME)}
            elif self.measurement.variant == "ceiling":
                calls = (
                    self.config.world_size * max(self.config.workers, 1) * (self.config.workload.threads or 0)
                )
                metrics = ceiling_metrics(metrics, usable_cores(), calls)
            for name, value in metrics.items():
                self.measurement.rounds.setdefault(name, []).append(value)
            self.measurement.status = "ok"
            self.measurement.caveats = self._caveats(ranks)
            self.measurement.recipe = ranks[0].get("recipe", "")

    def discard_files(self) -> None:
        if self.workdir:
            shutil.rmtree(self.workdir, ignore_errors=True)
        self.workdir = None

    def choose_features(self) -> None:
        offered, features = self.harness.promises(self.round).features, []
        if "collate" in offered and self.round.batch_size:
            features.append("collate")
        if self.measurement.variant == "tuned":
            if "tuned" not in offered:
                raise Unsupported("the adapter has no tuned recipe")
            features.append("tuned")
        elif self.measurement.variant == "ceiling":
            features += ["cache"] * self._trains  # the model's step alone
        elif "timed" in offered and not self.plan.resume:
            features.append("timed")
        threads = self.config.workload.threads if "tuned" in features and "threads" in offered else None
        self._follow(replace(self.round, feature="+".join(features) or None, threads=threads))

    def _caveats(self, ranks: list[Figures]) -> list[str]:
        """How the row's work differs from the baseline's."""
        uncollated = any(rank.get("uncollated") for rank in ranks) and self.measurement.variant != "ceiling"
        from_files = self.workdir is not None and any(self.workdir.iterdir())
        order = {rank.get("order", "") for rank in ranks} - {""}
        return ["not collated"] * uncollated + ["reads files"] * from_files + sorted(order)[:1]

    def _follow(self, recipe: Round) -> None:
        self.round = recipe
        promises = self.harness.promises(recipe)
        self.measurement.kind = "threads" if promises.worker_kind == "thread" else "processes"
        self._remote = promises.remote_workers

    def _recipes(self) -> list[Round]:
        """A library with two recipes for this row, such as threads and processes, is tried on both."""
        chosen = (self.round.feature or "").split("+")
        other = "processes" if "tuned" in chosen else "in_memory" if "timed" in chosen else ""
        if other not in self.harness.promises(self.round).features or not self.round.workers:
            return [self.round]
        return [self.round, replace(self.round, feature=f"{self.round.feature}+{other}")]

    def _fitted(self, recipe: Round) -> tuple[float, Round]:
        """Its samples a second in the last trial, and the recipe at its size."""
        self.discard_files()
        self.round, settled = recipe, False
        while not settled:
            trial = self._trial(self._run(self.round)[0])
            size, settled = trial.next_size(recipe.size, self._round_seconds)
            self._resize(size)
        return trial.size / trial.timed, self.round

    def _trial(self, ranks: list[Figures]) -> Trial:
        """For workers on a cluster, a trial of the smallest epoch also sets the length to aim at."""
        timed = window_seconds(ranks)
        if self._remote and not self.plan.quick and self.round.size == self._smallest_size:
            self._round_seconds = max(self._round_seconds, remote_round_seconds(timed))
        # A quick row's warm-up may be one batch from each worker, which come together. Training has none.
        warm_up = timed if self.plan.quick or self._trains else min(rank["warm_up"] for rank in ranks)
        return Trial(self.round.size, warm_up, timed)

    def _size_after(self, number: int, ranks: list[Figures]) -> int:
        """A stall or a buffer can mislead a trial, so the first rounds must bear the size out."""
        trial, aim = self._trial(ranks), self._round_seconds
        if self._least_size is not None:
            size, settled = trial.next_size(self._least_size, aim)
            self._least_size = None if settled else self._least_size
            if size != trial.size:
                return size
        doubted = number < (1 if self.plan.quick else 2)
        return max(trial.size_past_backlog(aim), trial.sufficient_size(aim) if doubted else 0)

    def _resize(self, size: int) -> bool:
        if changed := size != self.round.size:
            self.round = replace(self.round, size=size)
            self.discard_files()
        return changed

    def _second_epoch(self, number: int) -> SecondEpoch | None:
        """Not in the round that finds the size, where there are enough others."""
        if self.measurement.variant == "ceiling" or self.plan.resume:
            return None
        if self.plan.quick:
            # Reading the memory takes longer than a quick round, so a tuned row goes without.
            tuned = self.measurement.variant == "tuned"
            once: SecondEpoch = "memory" if self._trains else "training" if tuned else "both"
            return once if number == min(self.plan.rounds - 1, 1) else None
        two_epoch_rounds = 2 if self._starts_slowly else max(2, self.plan.rounds - _ROUNDS_OF_ONE_EPOCH)
        if (turn := number - (self.plan.rounds > 2)) not in range(two_epoch_rounds):
            return None
        return "training" if turn % 2 and not self._trains else "memory"

    def _run(self, scenario: Round) -> tuple[list[Figures], dict[str, float]]:
        """What each rank timed, and the peak memory if this round reads it."""
        # Ranks are silent while they are timed, and a sleeping transform or step looks like a hang.
        steps = scenario.training_steps * scenario.step_seconds
        silence = self._ROUNDS_OF_SILENCE * self._round_seconds + steps
        patience = scenario.patience + silence
        # Making them takes as long as a round, so the rows of one interpreter share them.
        self._contents = self.harness.memo.get(self.config.spec)
        with self.harness.start(scenario, inputs=self._contents, workdir=self.workdir) as job:
            self.workdir = job.run_spec.workdir
            memory = watch_memory(job, patience) if scenario.second_epoch in ("memory", "both") else {}
            finish(job, patience)
        ranks = [event.figures for event in sorted(job.of(Measured), key=lambda event: event.rank)]
        tallies = [(job.run_spec.folder / f"seen.{rank}").read_bytes() for rank in range(len(ranks))]
        shutil.rmtree(job.run_spec.folder, ignore_errors=True)
        if learned := job.of(Contents):
            self._contents = self.harness.memo[self.config.spec] = learned[0].contents
        if fault := self._fault(tallies, ranks):
            raise RowFailed("wrong_checksum", fault)
        return ranks, memory

    def _fault(self, tallies: Sequence[bytes], ranks: list[Figures]) -> str | None:
        steps, content = [rank["steps"] for rank in ranks], sum(rank["content"] for rank in ranks)
        if fault := checksum_fault(tallies, steps, content, self._contents):
            return fault
        if not all(rank["samples"] for rank in ranks):
            return f"the epoch came in {steps[0]} steps, not in {self.round.steps}"
        return None
