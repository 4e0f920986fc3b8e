"""Run the suite inside a library's own pytest."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import pytest

from loaderproof._adapters.loading import AdapterError
from loaderproof._contract import Adapter
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.environments import resolve_target
from loaderproof._harness.environments.importable import import_paths, name_of
from loaderproof._session.known import KnownFailures
from loaderproof._session.selection import Selection
from loaderproof._session.session import CheckSession
from loaderproof._suite.cases import TESTS, catalogue
from loaderproof._util.defaults import RERUNS
from loaderproof._util.errors import UsageError
from loaderproof_reports._formats.files import InputError

__all__ = ["Suite"]

_SESSION = pytest.StashKey[CheckSession | str]()


class Suite:
    """Subclass this in a test file and set `adapter`; pytest then collects every case.

    Unsupported is a skip, and a known failure a strict xfail. The attributes are the options of `check`.
    """

    __test__ = False

    adapter: ClassVar[str | Adapter | type[Adapter]]
    """Whatever `--impl` takes, or an adapter class or instance."""
    known_failures: ClassVar[str | os.PathLike[str] | None] = None
    """Relative to the test file, or else to pytest's root folder."""
    quick: ClassVar[bool] = False
    reruns: ClassVar[int] = RERUNS
    timeout_scale: ClassVar[float] = 1.0
    install: ClassVar[bool] = False
    requires: ClassVar[Sequence[str]] = ()
    """As `--with`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__test__" not in vars(cls):
            # A base class with shared settings stays out; a test class with no adapter gets an error.
            cls.__test__ = hasattr(cls, "adapter") or cls.__name__.startswith("Test")
        tests = {case.test.__name__: None for case in catalogue()}
        for name in tests:
            if not hasattr(cls, name):
                setattr(cls, name, staticmethod(TESTS[name]))

    @pytest.fixture
    def conformance(self, request: pytest.FixtureRequest) -> CheckSession:
        """One for the class, whose cases share their runs."""
        node = request.node.getparent(pytest.Class)
        if _SESSION not in node.stash:
            try:
                node.stash[_SESSION] = _check_session(type(self), node)
            except (AdapterError, InputError, UsageError) as error:
                node.stash[_SESSION] = str(error)
            node.addfinalizer(lambda: node.stash.__delitem__(_SESSION))
        found: CheckSession | str = node.stash[_SESSION]
        if isinstance(found, str):
            pytest.fail(found, pytrace=False)
        return found


def _check_session(suite: type[Suite], node: pytest.Class) -> CheckSession:
    if not hasattr(suite, "adapter"):
        raise UsageError(f'{suite.__name__} names no implementation; set adapter = "package:Name" in it.')
    if not suite.timeout_scale > 0:
        raise UsageError(f"{suite.__name__}.timeout_scale must be above 0.")
    folders = [node.path.parent, node.config.rootpath]
    entries = (
        KnownFailures.read(_located(suite.known_failures, folders)).entries if suite.known_failures else ()
    )
    name, roots = name_of(suite)
    file, suffix, rest = name.partition(".py:")
    target = resolve_target(
        f"{_located(f'{file}.py', folders)}:{rest}" if suffix else name,
        install=suite.install,
        extras=[suite.requires] if isinstance(suite.requires, str) else suite.requires,
        paths=[*roots, *import_paths()],
    )
    harness = Harness(target, suite.timeout_scale)
    node.addfinalizer(harness.close)
    session = CheckSession(harness, entries, suite.reruns)
    cases = Selection(quick=suite.quick).cases(session.evaluator)
    session.selected = set(cases)
    for warning in session.unknown_ids(cases):
        warnings.warn(warning, stacklevel=1)
    return session


def _located(path: str | os.PathLike[str], folders: list[Path]) -> Path:
    return next((folder / path for folder in folders if (folder / path).exists()), Path(path))
