"""Hands a session's rows to the tests, and their rounds to pytest-benchmark."""

from collections.abc import Iterable

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from loaderproof_bench._measure.resume_rows import ResumeRow
from loaderproof_bench._measure.row import Row
from loaderproof_bench._measure.session import Session


class RankClock:
    """pytest-benchmark's timer. It advances by what the ranks measured, since they are other processes."""

    def __init__(self) -> None:
        self.now = 0.0

    def read(self) -> float:
        return self.now

    def record(self, benchmark: BenchmarkFixture, row: Row, seconds: Iterable[float]) -> None:
        pending = list(seconds)

        def one_round() -> None:
            self.now += pending.pop(0)

        benchmark.group = f"{row.measurement.workload}: {row.config}"
        benchmark.extra_info.update(row.measurement.model_dump(), samples_in_an_epoch=row.round.size)
        benchmark.pedantic(one_round, rounds=len(pending))  # type: ignore[no-untyped-call]


CLOCK = RankClock()


class Plugin:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.errors: list[str] = []
        """Exceptions that no row accounts for: faults of the harness."""

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        resumes = metafunc.function.__name__ == "test_first_batch_after_resume"
        rows = [row for row in self.session.rows if isinstance(row, ResumeRow) == resumes]
        metafunc.parametrize("row", rows, ids=lambda row: f"{row.config}: {row}", indirect=True)

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and isinstance(call.excinfo.value, Exception):
            self.errors.append(call.excinfo.exconly())

    @pytest.fixture
    def row(self, request: pytest.FixtureRequest) -> Row:
        """A row whose rounds have been run."""
        row: Row = request.param
        self.session.measure()
        status, message = row.measurement.status, row.measurement.message
        if status in ("unsupported", "not_run"):
            pytest.skip(f"{status}: {message}")
        if status != "ok":
            pytest.fail(f"{status}: {message}", pytrace=False)
        return row
