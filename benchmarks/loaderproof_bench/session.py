"""One run: its implementations, its rows, and the results, which are saved as they come."""

import math
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from loaderproof._adapters.loading import AdapterError
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.target import Target
from loaderproof._util.errors import UsageError
from loaderproof_bench import resume_rows
from loaderproof_bench.contest import hold_contest
from loaderproof_bench.plan import Layout, Plan, layouts_of, prepare_workload
from loaderproof_bench.row import Entrant, Row
from loaderproof_reports._formats.benchmarks import CEILING, BenchmarkResult, Variant
from loaderproof_reports._formats.machine import describe_machine

_CEILING = Target("loaderproof_bench.controls:Ceiling")
_VARIANTS: tuple[Variant, ...] = ("default", "tuned")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Session:
    """Raises UsageError, before it writes any result, if there is nothing to measure."""

    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self.plan, machine = plan, describe_machine()
        self._ends = time.monotonic() + 60 * (plan.max_minutes or math.inf)
        layouts = layouts_of(plan, machine.cores)
        self._data = plan.data_dir or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lp-")))
        for layout in {layout.spec: layout for layout in layouts}.values():
            prepare_workload(layout, self._data)
        targets = plan.targets if plan.resume else [*plan.targets, _CEILING]
        started = self._start(targets, cleanup, machine.cores)
        self.entrants = named_apart(started[: len(plan.targets)], plan.missing)
        ceiling = started[-1]
        self._waiting = {layout: self._rows(layout, ceiling) for layout in layouts}
        self.rows = [row for rows in self._waiting.values() for row in rows]
        self._contests, self._cut_short = len(layouts), False
        descriptions = {layout.name: layout.workload.description for layout in layouts}
        versions = next(entrant.harness.description for entrant in reversed(started) if entrant.harness)
        self.result = BenchmarkResult(
            machine=machine,
            complete=False,
            environment={name: versions[name] for name in ("python", "torch", "numpy")},
            settings=plan.model_dump(include={"quick", "resume", "step_ms", "round_seconds"}),
            workloads=descriptions | (resume_rows.DESCRIPTIONS if plan.resume else {}),
            measurements=[row.measurement for row in self.rows],
        )

    def measure(self, row: Row) -> None:
        """The first row of a layout to ask has them all measured, since their rounds are interleaved."""
        if (rows := self._waiting.pop(row.layout, None)) is None:
            return
        say(f"[{self._contests - len(self._waiting)}/{self._contests}] {row.layout}")
        now = time.monotonic()
        share_ends = now + (self._ends - now) / (len(self._waiting) + 1)
        whole = False
        try:
            whole = hold_contest(
                rows, self.plan.rounds, after_round=self.save, share_ends=share_ends, run_ends=self._ends
            )
        finally:
            self._cut_short |= not whole
            for each in rows:
                each.discard_files()
                if not whole and each.in_the_running:
                    each.measurement.message = "the run was cut short"
            self.result.complete = not self._waiting and not self._cut_short
            self.save()

    def save(self) -> None:
        self.result.save(self.plan.out)

    def _rows(self, layout: Layout, ceiling: Entrant) -> list[Row]:
        terms = layout, self.plan, self._data
        if not self.plan.resume:
            rows = [Row(entrant, variant, *terms) for entrant in self.entrants for variant in _VARIANTS]
            return [*rows, Row(ceiling, "ceiling", *terms)]
        return [
            row
            for entrant in self.entrants
            for row in (
                Row(entrant, "default", *terms),
                resume_rows.StateRow(entrant, *terms),
                resume_rows.ResumeRow(entrant, *terms),
            )
        ]

    def _start(self, targets: list[Target], cleanup: ExitStack, cores: int) -> list[Entrant]:
        def start(target: Target) -> Entrant:
            try:
                harness = cleanup.enter_context(Harness(target, self.plan.timeout_scale))
            except AdapterError as error:
                say(str(error))
                return Entrant(target.spec, None, str(error))
            return Entrant(harness.description["name"], harness)

        with ThreadPoolExecutor(cores) as pool:
            return list(pool.map(start, targets))


def named_apart(started: list[Entrant], missing: dict[str, str]) -> list[Entrant]:
    if not any(entrant.harness for entrant in started):
        raise UsageError("No implementation could be loaded.")
    entrants: dict[str, Entrant] = {}
    for entrant in [*started, *(Entrant(name, None, problem) for name, problem in missing.items())]:
        name, copies = entrant.name, 1
        while name in entrants or name == CEILING:
            copies += 1
            name = f"{entrant.name}-{copies}"
        entrants[name] = Entrant(name, entrant.harness, entrant.problem)
    return list(entrants.values())
