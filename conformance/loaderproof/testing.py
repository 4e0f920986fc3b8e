"""Run the suite inside a library's own pytest."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import pytest

from loaderproof.adapter import Adapter
from loaderproof.cases import TESTS, catalogue
from loaderproof.checking.examination import Examination
from loaderproof.checking.known import KnownFailures
from loaderproof.checking.selection import Selection
from loaderproof.environments import resolve_target
from loaderproof.environments.importable import import_paths, name_of
from loaderproof.errors import UsageError
from loaderproof.loading import AdapterError
from loaderproof.runner.lab import Lab
from loaderproof_reports.files import InputError

__all__ = ["Suite"]

_EXAMINATION = pytest.StashKey[Examination | str]()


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
    timeout_scale: ClassVar[float] = 1.0
    install: ClassVar[bool] = False
    requires: ClassVar[Sequence[str]] = ()
    """As `--with`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__test__" not in vars(cls):
            # A base class with shared settings stays out; a test class with no adapter gets an error.
            cls.__test__ = hasattr(cls, "adapter") or cls.__name__.startswith("Test")
        tests = {case.story.__name__: None for case in catalogue()}
        for name in tests:
            if not hasattr(cls, name):
                setattr(cls, name, staticmethod(TESTS[name]))

    @pytest.fixture
    def conformance(self, request: pytest.FixtureRequest) -> Examination:
        """One for the class, whose cases share their runs."""
        node = request.node.getparent(pytest.Class)
        if _EXAMINATION not in node.stash:
            try:
                node.stash[_EXAMINATION] = _examination(type(self), node)
            except (AdapterError, InputError, UsageError) as error:
                node.stash[_EXAMINATION] = str(error)
            node.addfinalizer(lambda: node.stash.__delitem__(_EXAMINATION))
        found: Examination | str = node.stash[_EXAMINATION]
        if isinstance(found, str):
            pytest.fail(found, pytrace=False)
        return found


def _examination(suite: type[Suite], node: pytest.Class) -> Examination:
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
    lab = Lab(target, suite.timeout_scale)
    node.addfinalizer(lab.close)
    examination = Examination(lab, entries)
    cases = Selection(quick=suite.quick).cases(examination.examiner)
    examination.selected = set(cases)
    for warning in examination.unknown_ids(cases):
        warnings.warn(warning, stacklevel=1)
    return examination


def _located(path: str | os.PathLike[str], folders: list[Path]) -> Path:
    return next((folder / path for folder in folders if (folder / path).exists()), Path(path))
