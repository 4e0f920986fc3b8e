"""A case is a requirement, a scenario and the story that judges it. `requirement` registers them."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeVar

import pytest

from loaderproof._checkers.finding import Finding
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.errors import NotRun
from loaderproof._scenarios.base import Param, Scenario
from loaderproof._spec import REQUIREMENTS, Requirement

S = TypeVar("S", bound=Scenario)


@dataclass(frozen=True, eq=False)
class Case:
    requirement: Requirement
    scenario: Scenario
    story: Callable[[Harness, Any], None] = field(repr=False)
    quick: bool
    """Among the first choices of `--quick`."""

    @cached_property
    def params(self) -> dict[str, Param]:
        return self.scenario.params()

    @cached_property
    def id(self) -> str:
        """As in "SHARD-02[size=8,ranks=2,workers=3]"."""
        words = ",".join(f"{name}={str(value).lower()}" for name, value in self.params.items())
        return f"{self.requirement.id}[{words}]" if words else self.requirement.id

    @property
    def selector(self) -> str:
        """What `--only` takes for this case alone. With no params, its id names the whole requirement."""
        return self.id if self.params else f"{self.id}[]"


class Violated(Exception):
    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.message)
        self.finding = finding


def expect(findings: Iterable[Finding]) -> None:
    """Fail the case with the first finding, if there is one."""
    for finding in findings:
        raise Violated(finding)


def assume(condition: object, otherwise: str) -> None:
    """No empty pass: without what it assumes, a case is `not_run`."""
    if not condition:
        raise NotRun(otherwise)


_CASES: dict[str, Case] = {}
TESTS: dict[str, Callable[..., None]] = {}
"""Each pytest function by its name, once `catalogue` has been called."""


def requirement(
    id: str, scenarios: Iterable[S] = (), *, quick: Iterable[S] = ()
) -> Callable[[Callable[[Harness, S], None]], Callable[..., None]]:
    """Make a story a pytest test with a case for each of the `quick` scenarios and the others.

    The test hands its case to the `conformance` fixture, which `check` and `testing.Suite` provide.
    """
    first = list(quick)

    def register(story: Callable[[Harness, S], None]) -> Callable[..., None]:
        every = dict.fromkeys([*first, *scenarios])
        cases = [Case(REQUIREMENTS[id], scenario, story, scenario in first) for scenario in every]
        if not cases or story.__name__ in TESTS:
            raise ValueError(f"{story.__name__} needs a case and a name of its own")
        for case in cases:
            if _CASES.setdefault(case.id, case) is not case:
                raise ValueError(f"two cases have the id {case.id}; tell them apart by a param")

        @pytest.mark.parametrize("case", cases, ids=[case.id for case in cases])
        def test(conformance: Any, case: Case, request: pytest.FixtureRequest) -> None:
            __tracebackhide__ = True
            conformance.settle(case, request)

        test.__name__, test.__qualname__ = story.__name__, story.__qualname__
        test.__module__, test.__doc__ = story.__module__, story.__doc__
        TESTS[story.__name__] = test
        return TESTS[story.__name__]

    return register


@cache
def catalogue() -> tuple[Case, ...]:
    """Every case, in the order of the requirements."""
    suite = importlib.import_module("loaderproof._suite")
    for module in pkgutil.iter_modules(suite.__path__):
        if module.name.startswith("test_"):
            importlib.import_module(f"{suite.__name__}.{module.name}")
    order = list(REQUIREMENTS)
    return tuple(sorted(_CASES.values(), key=lambda case: order.index(case.requirement.id)))
