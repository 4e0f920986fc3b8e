"""One run: its implementations, its rows, and the results, which are saved as they come."""

import math
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from loaderproof.bench_api import AdapterError, Harness, Target, UsageError, host_warnings
from loaderproof_bench._measure.comparison import run_comparison
from loaderproof_bench._measure.plan import Configuration, Plan, configs_of, prepare_workload
from loaderproof_bench._measure.resume_rows import DESCRIPTIONS, ResumeRow, StateRow
from loaderproof_bench._measure.row import Candidate, Row
from loaderproof_reports._formats.benchmarks import CEILING, BenchmarkResult, Variant
from loaderproof_reports._formats.machine import describe_machine

CUT_SHORT = "the run was cut short"
_CEILING = Target("loaderproof_bench.controls:Ceiling")
_VARIANTS: tuple[Variant, ...] = ("default", "tuned")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Session:
    """Raises UsageError, before it writes any result, if there is nothing to measure."""

    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self.plan, machine = plan, describe_machine()
        self._ends = time.monotonic() + 60 * (plan.max_minutes or math.inf)
        configs = configs_of(plan, machine.cores)
        for warning in host_warnings():
            say(f"warning: {warning}")
        self._data = plan.data_dir or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lp-")))
        for config in {config.spec: config for config in configs}.values():
            prepare_workload(config, self._data)
        targets = plan.targets if plan.resume else [*plan.targets, _CEILING]
        started = self._start(targets, cleanup, machine.cores)
        self.candidates = named_apart(started[: len(plan.targets)], plan.missing)
        ceiling = started[-1]
        self._waiting = {config: self._rows(config, ceiling) for config in configs}
        self.rows = [row for rows in self._waiting.values() for row in rows]
        self._comparisons, self._cut_short = len(configs), False
        descriptions = {config.name: config.workload.description for config in configs}
        versions = next(candidate.harness.description for candidate in reversed(started) if candidate.harness)
        self.result = BenchmarkResult(
            machine=machine,
            complete=False,
            environment={name: versions[name] for name in ("python", "torch", "numpy")},
            settings=plan.model_dump(include={"quick", "resume", "step_ms", "round_seconds"}),
            workloads=descriptions | (DESCRIPTIONS if plan.resume else {}),
            measurements=[row.measurement for row in self.rows],
        )

    def measure(self, row: Row) -> None:
        """The first row of a configuration to ask has them all measured, in interleaved rounds."""
        if (rows := self._waiting.pop(row.config, None)) is None:
            return
        say(f"[{self._comparisons - len(self._waiting)}/{self._comparisons}] {row.config}")
        now = time.monotonic()
        budget_ends = now + (self._ends - now) / (len(self._waiting) + 1)
        whole = False
        try:
            whole = run_comparison(
                rows, self.plan.rounds, after_round=self.save, budget_ends=budget_ends, run_ends=self._ends
            )
        finally:
            self._cut_short |= not whole
            for each in rows:
                each.discard_files()
                if not whole and each.active:
                    each.measurement.message = CUT_SHORT
            self.result.complete = not self._waiting and not self._cut_short
            self.save()

    def save(self) -> None:
        self.result.save(self.plan.out)

    def _rows(self, config: Configuration, ceiling: Candidate) -> list[Row]:
        terms = config, self.plan, self._data
        if not self.plan.resume:
            rows = [Row(candidate, variant, *terms) for candidate in self.candidates for variant in _VARIANTS]
            return [*rows, Row(ceiling, "ceiling", *terms)]
        rows = []
        for each in self.candidates:
            rows += Row(each, "default", *terms), StateRow(each, *terms), ResumeRow(each, *terms)
        return rows

    def _start(self, targets: list[Target], cleanup: ExitStack, cores: int) -> list[Candidate]:
        def start(target: Target) -> Candidate:
            try:
                harness = cleanup.enter_context(Harness(target, self.plan.timeout_scale))
            except AdapterError as error:
                say(str(error))
                return Candidate(target.spec, None, str(error))
            return Candidate(harness.description["name"], harness)

        with ThreadPoolExecutor(cores) as pool:
            return list(pool.map(start, targets))


def named_apart(started: list[Candidate], missing: dict[str, str]) -> list[Candidate]:
    if not any(candidate.harness for candidate in started):
        raise UsageError("No implementation could be loaded.")
    candidates: dict[str, Candidate] = {}
    for candidate in [*started, *(Candidate(name, None, problem) for name, problem in missing.items())]:
        name, copies = candidate.name, 1
        while name in candidates or name == CEILING:
            copies += 1
            name = f"{candidate.name}-{copies}"
        candidates[name] = Candidate(name, candidate.harness, candidate.problem)
    return list(candidates.values())
