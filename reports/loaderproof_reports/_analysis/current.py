"""Which of many runs a report shows: the newest of each implementation, version and selection."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path

from loaderproof_reports._analysis.largest import largest_job_tested
from loaderproof_reports._formats.conformance import ConformanceResult
from loaderproof_reports._formats.inputs import Listed

KEPT_VERSIONS = 3  # A library tested at its head has a new version every night.
SAME_NIGHTLY_RUN = timedelta(hours=12)


class RecentVersions:
    """Offered runs from the newest back, admits a few versions of each name, and all of its last 12 hours."""

    def __init__(self) -> None:
        self._admitted: dict[str, tuple[datetime, set[Hashable]]] = {}

    def admit(self, name: str, version: Hashable, started: datetime) -> bool:
        newest, versions = self._admitted.setdefault(name, (started, set()))
        if len(versions) < KEPT_VERSIONS or newest - started < SAME_NIGHTLY_RUN:
            versions.add(version)
        return version in versions


@dataclass(frozen=True)
class Checked:
    """A conformance result that the report shows. The note tells it from others of its version."""

    path: Path
    result: ConformanceResult
    note: str

    @cached_property
    def job(self) -> str:
        return largest_job_tested(self.result)


def current_results(listings: list[Listed[ConformanceResult]]) -> list[Checked]:
    """A part never hides a whole run, and one machine's pass never hides another's failure."""
    recent, seen = RecentVersions(), set[Hashable]()
    shown: list[tuple[Path, ConformanceResult]] = []
    for listed in listings:
        head = listed.head
        who = (head.implementation, head.machine_id)
        if not seen.isdisjoint({(who, "", True), (who, head.scope, True), (who, head.scope, head.complete)}):
            continue
        seen.add((who, head.scope, head.complete))
        if recent.admit(head.implementation.name, (head.implementation.version, head.scope), head.started):
            result = listed.read()
            if not any(_agree(result, other) for _, other in shown):
                shown.append((listed.path, result))
    shown.sort(key=lambda pair: pair[1].implementation.name)
    twins = Counter((result.implementation, result.scope) for _, result in shown)
    return [
        Checked(path, result, _note(result, twins[result.implementation, result.scope]))
        for path, result in shown
    ]


def _agree(one: ConformanceResult, other: ConformanceResult) -> bool:
    if (one.implementation, one.scope, one.complete) != (other.implementation, other.scope, other.complete):
        return False
    return {case.id: case.outcome for case in one.cases} == {case.id: case.outcome for case in other.cases}


def _note(result: ConformanceResult, twins: int) -> str:
    scope = result.scope if len(result.scope) <= 40 else f"{result.scope[:39]}…"
    machine = f"on {result.machine_id}" if twins > 1 and result.machine_id else ""
    return ", ".join(filter(None, [scope, "" if result.complete else "interrupted", machine]))
