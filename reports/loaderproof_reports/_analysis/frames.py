"""The report's tables as DataFrames, for notebooks."""

from dataclasses import dataclass

import pandas as pd

from loaderproof_reports._analysis.current import current_results
from loaderproof_reports._analysis.tables import Table, tables
from loaderproof_reports._analysis.testbeds import group_by_testbed
from loaderproof_reports._formats.inputs import Paths, list_results

# Stated, so that a table with no rows, or with a failed case, has the types of any other.
_TYPES = {
    "started": "datetime64[us, UTC]",
    **dict.fromkeys(["world_size", "workers", "cases", "passed", "failed"], "int64"),
    **dict.fromkeys(["passed_reruns", "failed_reruns"], "int64"),
    **dict.fromkeys(["batch_size", "round", "rounds"], "Int64"),
    **dict.fromkeys(["met", "promised", "known", "flaky"], "bool"),
    **dict.fromkeys(["value", "median", "low", "high", "seconds", "samples_per_second"], "float64"),
    **dict.fromkeys(["to_baseline", "to_ceiling"], "float64"),
}


@dataclass(frozen=True, eq=False)
class Frames:
    """One DataFrame for each CSV table of a report."""

    profiles: pd.DataFrame
    requirements: pd.DataFrame
    cases: pd.DataFrame
    speed: pd.DataFrame
    rounds: pd.DataFrame
    trend: pd.DataFrame


def load(paths: Paths, *, every_run: bool = False) -> Frames:
    """The tables of result files and folders. `every_run` keeps the runs that newer ones supersede."""
    inputs = list_results(paths)
    if every_run:
        results = [listed.read() for listed in inputs.conformance]
    else:
        results = [checked.result for checked in current_results(inputs.conformance)]
    testbeds = group_by_testbed(inputs.benchmarks, every_run=every_run)
    return Frames(**{name: _frame(table) for name, table in tables(results, testbeds).items()})


def _frame(table: Table) -> pd.DataFrame:
    frame = pd.DataFrame(list(table.rows), columns=list(table.columns))
    return frame.astype({column: _TYPES[column] for column in table.columns if column in _TYPES})
