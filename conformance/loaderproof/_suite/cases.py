"""A case is a requirement, a scenario and the test that checks it. `requirement` registers them."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import chain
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
    test: Callable[[Harness, Any], str | None] = field(repr=False)
    """It may return a remark on its pass, such as a figure that it measured."""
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


def expect(*findings: Iterable[Finding]) -> None:
    """Fail the case with the first finding, if there is one."""
    for finding in chain(*findings):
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
) -> Callable[[Callable[[Harness, S], str | None]], Callable[..., None]]:
    """Make a test a pytest function with a case for each of the `quick` scenarios and the others.

    The test hands its case to the `conformance` fixture, which `check` and `testing.Suite` provide.
    """
    first = list(quick)

    def register(test: Callable[[Harness, S], str | None]) -> Callable[..., None]:
        every = dict.fromkeys([*first, *scenarios])
        cases = [Case(REQUIREMENTS[id], scenario, test, scenario in first) for scenario in every]
        if not cases or test.__name__ in TESTS:
            raise ValueError(f"{test.__name__} needs a case and a name of its own")
        for case in cases:
            if _CASES.setdefault(case.id, case) is not case:
                raise ValueError(f"two cases have the id {case.id}; tell them apart by a param")

        @pytest.mark.parametrize("case", cases, ids=[case.id for case in cases])
        def pytest_function(conformance: Any, case: Case, request: pytest.FixtureRequest) -> None:
            __tracebackhide__ = True
            conformance.settle(case, request)

        pytest_function.__name__, pytest_function.__qualname__ = test.__name__, test.__qualname__
        pytest_function.__module__, pytest_function.__doc__ = test.__module__, test.__doc__
        TESTS[test.__name__] = pytest_function
        return TESTS[test.__name__]

    return register


@cache
def catalogue() -> tuple[Case, ...]:
    """Every case, in the order of the requirements."""
    suite = importlib.import_module("loaderproof._suite")
    for module in pkgutil.walk_packages(suite.__path__, f"{suite.__name__}."):
        if ".test_" in module.name:
            importlib.import_module(module.name)
    order = list(REQUIREMENTS)
    return tuple(sorted(_CASES.values(), key=lambda case: order.index(case.requirement.id)))
