"""Which requirements a generated setup can decide, and its cases for them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from loaderproof._harness.controller.harness import BrokeDown, Harness
from loaderproof._scenarios.base import Param, Scenario
from loaderproof._scenarios.restarts import Restarts
from loaderproof._suite.cases import Case, catalogue
from loaderproof._suite.comparing import need_seed
from loaderproof._suite.generated.bounds import CHOICES, NUMBERS, SWITCHES, objections

MARK = "generated"
"""The param by which an id says that it describes its case, instead of naming a fixed one."""


def _whole(job: Scenario) -> bool:
    """Whether an epoch must hold every sample once, but for the stated remainder."""
    return job.feature not in ("drop_last", "evaluation") and (job.ranks == 1 or not job.filter)


def _plain(job: Scenario) -> bool:
    return job.feature in (None, "collate") and not job.filter and job.abandon is None


def _long(job: Scenario) -> bool:
    """Long enough that no two orders agree by chance."""
    return _plain(job) and not job.files and job.size >= 48 * job.ranks


def _shuffled(job: Scenario) -> bool:
    return _long(job) and job.shuffle


def _stops(job: Restarts) -> str:
    if job.resizes:
        return "resized"
    first, *later = job.sequence
    return "several" if later else "edge" if first.cut.steps is None else "middle"


# A crash is the finding of the first that applies, so the most basic come first.
_READ: dict[str, Callable[[Scenario], object]] = {
    "SEED-16": lambda job: (job.seed or 0) >= 2**31 and _whole(job),
    "CORE-01": lambda job: job.ranks == 1 and _whole(job) and job.abandon is None,
    "CORE-05": lambda job: job.ranks == 1 and _whole(job) and job.abandon is not None and job.epochs > 1,
    "SHARD-01": lambda job: job.ranks > 1 and _whole(job) and job.abandon is None,
    "SHARD-10": lambda job: job.ranks > 1 and _whole(job) and job.abandon is not None and job.epochs > 1,
    "SHARD-04": lambda job: job.ranks > 1 and job.filter and job.abandon is None,
    "SHARD-05": lambda job: job.feature == "evaluation",
    "SHARD-03": lambda job: job.ranks > 1 and not job.filter and job.feature != "evaluation",
    "CORE-03": lambda job: job.ranks == 1 and job.size and not job.filter,
    "CORE-02": lambda job: job.ranks == 1 and job.size > 1 and not (job.shuffle or job.workers),
    "CORE-06": lambda job: job.ranks == 1,
    "SHARD-02": lambda job: job.ranks > 1 and _plain(job) and job.size and job.size % job.ranks == 0,
    "SHARD-08": lambda job: job.ranks > 1 and not job.filter,
    "SEED-03": lambda job: _shuffled(job) and job.epochs > 1,
    "SEED-05": lambda job: _long(job) and job.draws,
    "SEED-07": lambda job: _shuffled(job) and job.epochs > 1 and job.ranks > 1,
    "SEED-15": lambda job: _shuffled(job) and job.ranks == 1 and job.size >= 1200,
    "SEED-01": lambda job: _shuffled(job) and job.seed is not None,
    "SEED-04": lambda job: _long(job) and job.seed is not None and job.draws,
    "SEED-02": lambda job: _shuffled(job) and job.seed is not None,
    "SEED-11": lambda job: _shuffled(job) and job.seed is not None and job.epochs > 1,
    "SEED-17": lambda job: _long(job) and job.seed is not None and job.draws,
}
_STOPPED: dict[str, Callable[[Restarts], object]] = {
    "CKPT-01": lambda job: _stops(job) == "middle",
    "CKPT-02": lambda job: _stops(job) == "edge",
    "CKPT-03": lambda job: _stops(job) == "several",
    "CKPT-04": lambda job: _stops(job) == "middle" and job.sequence[0].cut.epoch < job.epochs - 1,
    "CKPT-07": lambda job: not job.resizes and job.draws and job.seed is not None,
    "ELASTIC-03": lambda job: job.resizes,
    "ELASTIC-05": lambda job: any(each.ranks != job.ranks for each in job.resized()),
}
EXPLORED = (*_READ, *_STOPPED)
SECOND_RUNS = (("SEED-01", "SEED-04"), ("SEED-02", "SEED-11", "SEED-17"))
"""The requirements of each group share one more run: a repeat, or a run with the next seed."""


@dataclass(frozen=True, eq=False)
class GeneratedCase(Case):
    @cached_property
    def params(self) -> dict[str, Param]:
        return self.scenario.params() | {MARK: True}


def requirements_of(job: Scenario) -> list[str]:
    if any(objections(job)):
        return []
    rules: Mapping[str, Callable[[Any], object]] = _STOPPED if isinstance(job, Restarts) else _READ
    return [id for id, applies in rules.items() if applies(job)]


@cache  # cases are equal only if they are one object
def generated_case(requirement: str, job: Scenario) -> Case:
    fixed = next(c for c in catalogue() if c.requirement.id == requirement and type(c.scenario) is type(job))

    def test(harness: Harness, scenario: Scenario) -> str | None:
        try:
            return fixed.test(harness, scenario)
        except BrokeDown:
            if requirement != "SEED-16":
                need_seed(harness, scenario)
            raise

    return GeneratedCase(fixed.requirement, job, test, quick=False)


def described_case(requirement: str, words: Mapping[str, str]) -> Case:
    """The case that these params of an id describe. Raises ValueError with the reason if there is none."""
    values = {name: _value(name, word) for name, word in words.items() if name != MARK}
    job = Restarts(**values) if "stops" in values else Scenario(**values)
    for objection in objections(job):
        raise ValueError(objection)
    if requirement not in requirements_of(job):
        raise ValueError(f"that setup decides nothing about {requirement}")
    return generated_case(requirement, job)


def _value(name: str, word: str) -> Any:
    if name in SWITCHES and word in ("true", "false"):
        return word == "true"
    if name in NUMBERS and (word == "none" or word.isdecimal()):
        return None if word == "none" else int(word)
    if name in CHOICES or name == "stops":
        return word
    raise ValueError(f"{name}={word} is no param of a generated case")
