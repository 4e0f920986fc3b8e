"""A row that crashed, hung or delivered wrong data fails in its fixture, and has no benchmark."""

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from loaderproof_bench._export.plugin import CLOCK
from loaderproof_bench._measure.row import Row
from loaderproof_reports._formats.benchmarks import FIRST_BATCH, SAMPLES_PER_SECOND

pytestmark = pytest.mark.benchmark(timer=CLOCK.read)


def test_time_of_a_sample(benchmark: BenchmarkFixture, row: Row) -> None:
    """pytest-benchmark's operations a second are thus samples a second."""
    CLOCK.record(benchmark, row, (1 / rate for rate in row.measurement.rounds[SAMPLES_PER_SECOND]))


def test_first_batch_after_resume(benchmark: BenchmarkFixture, row: Row) -> None:
    CLOCK.record(benchmark, row, row.measurement.rounds[FIRST_BATCH])
