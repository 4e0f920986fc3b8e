"""Run the suite's tests under pytest, apart from every setting and plugin of the user's."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import pytest

from loaderproof import _suite
from loaderproof._harness.errors import HarnessError
from loaderproof._session.session import CheckSession, case_of
from loaderproof._suite.cases import Case


class Plugin:
    def __init__(self, session: CheckSession, cases: Sequence[Case], on_start: Callable[[Case], None]):
        self._check_session, self._cases, self._on_start = session, cases, on_start
        self.interrupted = False
        self.error: BaseException | None = None
        self.problems: list[str] = []

    @pytest.fixture
    def conformance(self, case: Case) -> CheckSession:
        self._on_start(case)
        return self._check_session

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        tests = {case_of(item): item for item in items}
        items[:] = [tests[case] for case in self._cases if case in tests]
        if len(items) < len(self._cases):
            self.problems.append(f"pytest collected {len(items)} of the {len(self._cases)} cases")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.problems.append(report.longreprtext)

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        # A verdict ends its test by skip, xfail or fail, none of which is an Exception.
        if call.excinfo is not None and isinstance(call.excinfo.value, Exception):
            raise call.excinfo.value

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = excinfo.type is KeyboardInterrupt

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        self.error = excinfo.value
        return True


def run_tests(session: CheckSession, cases: Sequence[Case], on_start: Callable[[Case], None]) -> None:
    """Each result reaches `session.on_result`. What pytest catches is raised again here."""
    plugin = Plugin(session, cases, on_start)
    folder = str(Path(_suite.__file__).parent)
    settings = str(Path(__file__).with_name("pytest.ini"))
    isolated = {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with mock.patch.dict(os.environ, isolated):
        code = pytest.main(["-c", settings, "--rootdir", folder, "--confcutdir", folder, folder], [plugin])
    if plugin.interrupted:
        raise KeyboardInterrupt
    if plugin.error is not None:
        raise plugin.error
    if plugin.problems or code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        raise HarnessError("\n".join(plugin.problems) or f"pytest ended with {code!r}")
