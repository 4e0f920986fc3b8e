"""`compare`: pairs each new result with the old ones that it can be compared with."""

from dataclasses import dataclass, field
from itertools import chain, groupby

from loaderproof_reports._analysis.current import SAME_NIGHTLY_RUN
from loaderproof_reports._analysis.verdict import unexpected_failures
from loaderproof_reports._compare.case_changes import case_changes
from loaderproof_reports._compare.changes import Change, Section
from loaderproof_reports._formats.benchmarks import BenchmarkResult
from loaderproof_reports._formats.conformance import ConformanceResult
from loaderproof_reports._formats.files import InputError
from loaderproof_reports._formats.inputs import (
    Inputs,
    Listed,
    Paths,
    Result,
    as_paths,
    list_results,
    results_in,
)
from loaderproof_reports._render.templating import render
from loaderproof_reports._text import count

THRESHOLD = 1.2  # Above what ratios move on a shared host, and below a slowdown of 30% by either measure.
WINDOW = 7  # A week of nightly runs evens out a single lucky one.


@dataclass
class Comparison:
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was compared with what, and what could not be."""
    compared: int = 0
    """How many cases both sides have."""

    @property
    def regression(self) -> bool:
        return any(change.regression for change in self.changes)

    @property
    def markdown(self) -> str:
        order = list(Section)
        changes = sorted(
            self.changes, key=lambda change: (order.index(change.section), not change.regression)
        )
        sections = {
            section: list(group) for section, group in groupby(changes, lambda change: change.section)
        }
        return render("comparison.md.j2", comparison=self, sections=sections)


def compare(old: Paths, new: Paths, *, threshold: float = THRESHOLD) -> Comparison:
    """Compare files or folders. Speed has changed when it moves by the factor `threshold` or more.

    Raises `InputError` if a file cannot be used, or if the two sides have no case in common.
    """
    old, new = as_paths(old), as_paths(new)
    # Given two files, even two different libraries are meant to be compared.
    two_files = all(len(side) == 1 and side[0].is_file() for side in (old, new))
    comparison = compare_inputs(list_results(old), list_results(new), threshold, any_name=two_files)
    if not comparison.compared:
        raise InputError(new[0], " ".join([f"has no case in common with {old[0]}.", *comparison.notes[:3]]))
    return comparison


def compare_inputs(old: Inputs, new: Inputs, threshold: float, *, any_name: bool = False) -> Comparison:
    if not threshold > 1:
        raise InputError("threshold", f"must be a factor above 1, such as {THRESHOLD}, not {threshold}.")
    comparison = Comparison()
    _compare_conformance(old.conformance, new.conformance, any_name, comparison)
    _compare_benchmarks(old.benchmarks, new.benchmarks, threshold, comparison)
    return comparison


def runs_to_compare_with(paths: Paths, new: BenchmarkResult) -> list[BenchmarkResult]:
    """Those that `compare` will use for the speeds of a run that is under way. A folder may be empty."""
    used = [path for path in as_paths(paths) if not path.is_dir() or any(results_in(path))]
    olds = list_results(used).benchmarks if used else []
    return [old.read() for old in [old for old in olds if old.head.conditions == new.conditions][:WINDOW]]


def _preceding(candidates: list[Listed[Result]], new: Listed[Result]) -> list[Listed[Result]]:
    """OLD may be a history that holds NEW. Runs that are not earlier serve only if there are no others."""
    earlier = [listed for listed in candidates if listed.head.started < new.head.started]
    return earlier or [listed for listed in candidates if listed.head != new.head] or candidates


def _last_nightly_run(listings: list[Listed[ConformanceResult]]) -> list[Listed[ConformanceResult]]:
    newest: dict[str, ConformanceResult] = {}
    kept: dict[object, Listed[ConformanceResult]] = {}
    for listed in listings:
        head = listed.head
        if newest.setdefault(head.implementation.name, head).started - head.started < SAME_NIGHTLY_RUN:
            kept.setdefault((head.implementation, head.machine_id, head.scope), listed)
    return sorted(kept.values(), key=lambda listed: str(listed.head.implementation))


def _closest(
    candidates: list[Listed[ConformanceResult]], new: ConformanceResult
) -> Listed[ConformanceResult]:
    """The newest whole result of that selection and machine; of that nightly run's versions, the same one."""

    def fit(listed: Listed[ConformanceResult]) -> tuple[bool, ...]:
        head = listed.head
        return head.complete, head.scope == new.scope, not head.scope, head.machine_id == new.machine_id

    best = max(map(fit, candidates))
    latest = _last_nightly_run([listed for listed in candidates if fit(listed) == best])
    return max(
        latest, key=lambda listed: (listed.head.implementation == new.implementation, listed.head.started)
    )


def _compare_conformance(
    olds: list[Listed[ConformanceResult]],
    news: list[Listed[ConformanceResult]],
    any_name: bool,
    comparison: Comparison,
) -> None:
    for listed in _last_nightly_run(news):
        who = listed.head.implementation
        candidates = [old for old in olds if any_name or old.head.implementation.name == who.name]
        new = listed.read()
        if new.exploration:
            failures = count(len(unexpected_failures(new)), "unexpected failure")
            comparison.notes.append(f"{who} was explored on {new.exploration}, with {failures}.")
        if not candidates:
            comparison.notes.append(f"{who} has no old conformance result.")
            continue
        old = _closest(_preceding(candidates, listed), new).read()
        shared = len({case.id for case in old.cases} & {case.id for case in new.cases})
        comparison.compared += shared
        comparison.changes += case_changes(old, new)
        against = f"{old.implementation} of {old.started:%Y-%m-%d %H:%M}"
        comparison.notes.append(f"{who}: {count(shared, 'case')} against {against}.")
    names = {new.head.implementation.name for new in news}
    for listed in () if any_name else _last_nightly_run(olds):
        if (
            listed.head.implementation.name not in names
            and olds[0].head.started - listed.head.started < SAME_NIGHTLY_RUN
        ):
            gone = Change(
                Section.VANISHED, str(listed.head.implementation), "all conformance cases", "run", "absent"
            )
            comparison.changes.append(gone)


def _compare_benchmarks(
    olds: list[Listed[BenchmarkResult]],
    news: list[Listed[BenchmarkResult]],
    threshold: float,
    comparison: Comparison,
) -> None:
    if olds and not news:
        comparison.notes.append("The new results have no benchmarks.")
    last_runs: dict[tuple[str, str], list[Listed[BenchmarkResult]]] = {}
    for listed in news:
        runs = last_runs.setdefault(listed.head.conditions, [])
        if not runs or runs[0].head.started - listed.head.started < SAME_NIGHTLY_RUN:
            runs.append(listed)
    for (machine, settings), runs in last_runs.items():
        if not (candidates := [old for old in olds if old.head.conditions == (machine, settings)]):
            comparison.notes.append(
                f"Speed is not compared: no old run is of {machine} with the settings {settings}."
            )
            continue
        # Only here, since scipy takes a second to import.
        from loaderproof_reports._compare.creep import creep_changes
        from loaderproof_reports._compare.speed_changes import speed_changes

        preceding, current = _preceding(candidates, runs[-1]), [run.read() for run in runs]
        window = [old.read() for old in preceding[:WINDOW]]
        changes, compared = speed_changes(window, current, threshold)
        for run in current if preceding[0].head.started < runs[-1].head.started else ():
            older = (old.read() for old in preceding[WINDOW:])
            changes += creep_changes(chain(window, older), run, threshold, WINDOW)
        comparison.changes += changes
        comparison.compared += compared
        against = f"{count(len(window), 'run')} on {machine}, with a threshold of {threshold:g}x"
        comparison.notes.append(f"Speed: {count(compared, 'case')} against {against}.")
