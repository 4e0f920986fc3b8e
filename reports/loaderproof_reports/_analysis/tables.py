"""The tidy tables. The CSV files and the DataFrames are both made from these rows."""

import json
import shlex
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from loaderproof_reports._analysis.speed import estimate
from loaderproof_reports._analysis.testbeds import Testbed
from loaderproof_reports._analysis.verdict import (
    case_standing,
    cases_by_requirement,
    profile_verdicts,
    requirement_standing,
)
from loaderproof_reports._formats.benchmarks import CSV_COLUMNS, METRICS
from loaderproof_reports._formats.conformance import ConformanceResult

Row = tuple[object, ...]

_CHECKED = "implementation version machine started selection"
_TIMED = "run started machine settings implementation version variant"
_CONFIG = "workload world_size batch_size device workers"


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Iterator[Row]


def tables(results: list[ConformanceResult], testbeds: list[Testbed]) -> dict[str, Table]:
    case = "case requirement level profile outcome standing promised known flaky message params rerun seconds"
    case += " source inherited_from breakdown passed_reruns failed_reruns"
    speed = "kind status message metric unit rounds median low high to_baseline to_ceiling"
    return {
        "profiles": Table(f"{_CHECKED} profile standing met exceptions".split(), _profiles(results)),
        "requirements": Table(
            f"{_CHECKED} requirement level profile title standing cases passed failed".split(),
            _requirements(results),
        ),
        "cases": Table(f"{_CHECKED} {case}".split(), _cases(results)),
        "speed": Table(f"{_TIMED} {_CONFIG} {speed}".split(), _speed(testbeds)),
        "rounds": Table(CSV_COLUMNS, _rounds(testbeds)),
        "trend": Table(f"{_TIMED} {_CONFIG} samples_per_second to_baseline".split(), _trend(testbeds)),
    }


def _checked(result: ConformanceResult) -> Row:
    who = result.implementation
    return who.name, who.version, result.machine_id, result.started, result.scope


def _profiles(results: list[ConformanceResult]) -> Iterator[Row]:
    for result in results:
        for profile, v in profile_verdicts(result).items():
            yield *_checked(result), profile, v.standing.value, v.standing.met, " ".join(v.failed + v.lacking)


def _requirements(results: list[ConformanceResult]) -> Iterator[Row]:
    for result in results:
        cases = cases_by_requirement(result)
        for r in result.requirements:
            outcomes = [case.outcome for case in cases[r.id]]
            counts = len(outcomes), outcomes.count("pass"), outcomes.count("fail")
            standing = requirement_standing(cases[r.id]).value
            yield *_checked(result), r.id, r.level, r.profile, r.title, standing, *counts


def _cases(results: list[ConformanceResult]) -> Iterator[Row]:
    for result in results:
        checked, requirements = _checked(result), {r.id: r for r in result.requirements}
        for c in result.cases:
            r = requirements[c.requirement]
            verdict = c.outcome, case_standing(c).value, c.promised, c.known, c.flaky, c.message
            rerun = json.dumps(c.params), shlex.join(c.rerun)
            about = c.source, c.inherited_from, c.breakdown, c.passed_reruns, c.failed_reruns
            yield *checked, c.id, r.id, r.level, r.profile, *verdict, *rerun, c.seconds, *about


def _speed(testbeds: list[Testbed]) -> Iterator[Row]:
    for testbed in testbeds:
        conditions = testbed.newest.conditions
        for speed in testbed.speeds:
            m = speed.measurement
            who = speed.run, speed.started, *conditions, m.implementation, m.version, m.variant
            case = *who, *speed.task, m.workers, m.kind, m.status, m.message
            if m.status != "ok":
                yield *case, *[None] * 8
                continue
            for metric, values in m.rounds.items():
                if values:
                    unit = METRICS[metric].unit if metric in METRICS else ""
                    ratios = speed.to_baseline(metric), speed.to_ceiling(metric)
                    yield *case, metric, unit, len(values), *estimate(values), *ratios


def _rounds(testbeds: list[Testbed]) -> Iterator[Row]:
    for testbed in testbeds:
        for speed in testbed.speeds:
            yield from speed.measurement.rows(speed.run, testbed.newest.machine.id)


def _trend(testbeds: list[Testbed]) -> Iterator[Row]:
    moment = cache(str)  # A year has 200,000 points, but only 365 times.
    for testbed in testbeds:
        conditions = testbed.newest.conditions
        for p in reversed(testbed.trend):
            who = p.run, moment(p.started), *conditions, p.implementation, p.version, p.variant
            yield *who, *p.task, p.workers, p.samples_per_second, p.to_baseline
