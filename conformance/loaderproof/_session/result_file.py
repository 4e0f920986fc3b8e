"""The result file of one implementation, kept current while its cases run."""

import re
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from loaderproof._spec import REQUIREMENTS
from loaderproof._suite.cases import Case, catalogue
from loaderproof_reports._analysis.largest import largest_job
from loaderproof_reports._formats.conformance import (
    SUFFIX,
    CaseResult,
    ConformanceResult,
    Implementation,
    RequirementInfo,
)
from loaderproof_reports._formats.machine import describe_machine

# Most cases take less time than writing the file, so writing gets no more than this share of a run.
_WRITING_SHARE = 0.03


class DistinctNames:
    """Gives the implementations of one run names that differ, also as files on a case-blind disk."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def claim(self, wanted: str) -> str:
        name, number = wanted, 1
        while _stem(name).casefold() in self._taken:
            number += 1
            name = f"{wanted[:100]}-{number}"
        self._taken.add(_stem(name).casefold())
        return name


def _stem(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.+-]+", "_", name).lstrip(".-")[:120] or "_"


def result_path(out: Path, name: str, suffix: str = SUFFIX) -> Path:
    return out / f"{_stem(name)}{suffix}"


def blank_result(description: dict[str, str], selection: dict[str, Any]) -> ConformanceResult:
    """With the registry and the machine, but no case yet."""
    about = dict(description)
    machine = describe_machine()
    return ConformanceResult(
        implementation=Implementation(name=about.pop("name"), version=about.pop("version")),
        environment={
            **about,
            "loaderproof": version("loaderproof"),
            "machine": machine.id,
            "platform": machine.platform,
            "cores": machine.cores,
        },
        complete=False,
        selection=selection,
        requirements=[
            RequirementInfo(id=r.id, level=r.level, profile=r.profile, title=r.title, effect=r.effect)
            for r in REQUIREMENTS.values()
        ],
        cases=[],
    )


class ResultFile:
    """Starts with every selected case as `not_run`, so that the file is true whenever the run ends."""

    def __init__(
        self, out: Path, description: dict[str, str], selection: dict[str, Any], cases: Sequence[Case]
    ) -> None:
        self.result = blank_result(description, selection)
        self.path = result_path(out, self.result.implementation.name)
        self._cases = {case.id: _unreached(case) for case in cases}
        self._next_write = 0.0
        self.save()

    def add(self, case: CaseResult) -> None:
        self._cases[case.id] = case
        if case.outcome == "fail" or time.monotonic() >= self._next_write:
            self.save()

    def save(self) -> None:
        started = time.process_time()
        fixed = {case.id: self._cases[case.id] for case in catalogue() if case.id in self._cases}
        self.result.cases = list((fixed | self._cases).values())  # the generated ones follow
        self.result.largest_job = largest_job(self.result.cases)
        self.result.digest = self.result.cases_digest()
        self.result.write(self.path)
        self._next_write = time.monotonic() + (time.process_time() - started) / _WRITING_SHARE


def _unreached(case: Case) -> CaseResult:
    return CaseResult(
        id=case.id,
        requirement=case.requirement.id,
        params=dict(case.params),
        outcome="not_run",
        message="the run was interrupted before this case ended",
    )
