"""Writes `index.html`, `report.md` and the CSV tables."""

import base64
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from loaderproof_reports._analysis import explanations
from loaderproof_reports._analysis.current import Checked, current_results
from loaderproof_reports._analysis.largest import largest_job_tested
from loaderproof_reports._analysis.questions import QUESTIONS
from loaderproof_reports._analysis.speed_columns import speed_columns
from loaderproof_reports._analysis.tables import tables
from loaderproof_reports._analysis.testbeds import Testbed, group_by_testbed
from loaderproof_reports._formats import benchmarks
from loaderproof_reports._formats.files import csv_text, write_atomically
from loaderproof_reports._formats.inputs import Paths, list_results
from loaderproof_reports._render import audits, evidence
from loaderproof_reports._render.grid import SIGNS, grid_rows, not_run_by_reason
from loaderproof_reports._render.loaders import PROFILE_SIGNS, loaders, timed_loaders
from loaderproof_reports._render.speed_words import MUST_MARK, SpeedWords, failing_a_must
from loaderproof_reports._render.templating import render

if TYPE_CHECKING:
    from loaderproof_reports._render.charts import Gallery

CHARTED_TESTBEDS = 3  # A testbed's charts cost seconds and about 1 MB. Further testbeds get their tables.
_LINKED_RUNS = 10  # of benchmarks; a history has hundreds
_TABLES = {
    "profiles": "each loader's standing in each profile",
    "requirements": "each loader's standing in each requirement",
    "cases": "every case, with its message and command",
    "speed": "each measurement's median, interval and ratios",
    "rounds": "the raw value of every round",
    "trend": "the throughput of every run",
}


@dataclass(frozen=True)
class Publication:
    """What the project's own published report says beyond its results."""

    caveats: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Labels for the results of these implementations."""
    notices: Sequence[str] = ()
    scripts: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each library, its reproduction scripts, each with what it shows."""
    legend: str = ""
    """What the loaders' names do not say."""
    untimed: Mapping[str, str] = field(default_factory=dict)
    """Why these implementations were left out of the benchmarks."""


def write_report(paths: Paths, out_dir: str | Path) -> Path:
    """Report on result files and folders, and return the path of `index.html`.

    Raises `InputError`, before anything is written, if a file cannot be used.
    """
    return write_publication(paths, Path(out_dir), Publication())


def write_publication(paths: Paths, out_dir: Path, publication: Publication) -> Path:
    inputs = list_results(paths)
    shown, testbeds = current_results(inputs.conformance), group_by_testbed(inputs.benchmarks)
    words = SpeedWords(failing_a_must(shown))
    galleries, overview = _draw(testbeds, words)
    sources = [checked.path for checked in shown] + [run.path for run in inputs.benchmarks[:_LINKED_RUNS]]
    context = _context(shown, testbeds, out_dir, publication) | {
        "words": words,
        "superseded": len(inputs.conformance) - len(shown),
        "overview": bool(overview),
        "tables": _TABLES,
        "sources": _within(out_dir, sources),
    }
    script = _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = render(
        "page.html.j2", **context, galleries=galleries, style=_asset("page.css"), script=script, digest=digest
    )
    markdown = render("report.md.j2", **context)

    for name, table in tables([checked.result for checked in shown], testbeds).items():
        write_atomically(out_dir / f"{name}.csv", csv_text(*table))
    if overview:
        write_atomically(out_dir / "throughput.svg", overview)
    write_atomically(out_dir / "report.md", markdown)
    return write_atomically(out_dir / "index.html", page)


def _draw(testbeds: list[Testbed], words: SpeedWords) -> tuple[list[list["Gallery"]], str]:
    if not testbeds:
        return [], ""
    from loaderproof_reports._render import charts

    galleries = [charts.galleries(testbed, words) for testbed in testbeds[:CHARTED_TESTBEDS]]
    return galleries, charts.overview(testbeds[0], words)


def _within(folder: Path, paths: list[Path]) -> list[str]:
    """Only these travel with the page when its folder is copied."""
    relative = (Path(os.path.relpath(path, folder)) for path in paths)
    return [path.as_posix() for path in relative if path.parts[0] != ".."]


def _context(
    shown: list[Checked], testbeds: list[Testbed], out_dir: Path, publication: Publication
) -> dict[str, object]:
    ranked = loaders(shown, testbeds, publication.caveats)
    columns = [loader for loader in ranked if loader.checked]
    rows = grid_rows(columns)
    cells = {
        loader.key: {row.requirement.id: row.cells[at] for row in rows} for at, loader in enumerate(columns)
    }
    libraries = [loader for loader in ranked if not loader.audited]
    checked = [loader for loader in libraries if loader.checked] if rows else []
    return {
        "loaders": ranked,
        "names": list(dict.fromkeys(loader.name for loader in ranked)),
        "columns": columns,
        "audited": [loader for loader in ranked if loader.audited],
        "libraries": libraries,
        "checked_libraries": checked,
        "has_reference": any(loader.name.partition("-")[0] == "reference" for loader in libraries),
        "largest_job": largest_job_tested(*(each.checked.result for each in checked if each.checked)),
        "questions": QUESTIONS if checked else (),
        "speed_columns": speed_columns(testbeds[0]) if testbeds else [],
        "rows": rows,
        "cells": cells,
        "profiles": list(dict.fromkeys(row.requirement.profile for row in rows)),
        "testbeds": testbeds,
        "timed": timed_loaders(testbeds),
        "newest": max([each.result.started for each in shown] + [each.newest.started for each in testbeds]),
        "publication": publication,
        "audits": audits,
        "bench": benchmarks,
        "evidence": evidence,
        "explain": explanations,
        "link": partial(evidence.link, out_dir=out_dir),
        "not_run_by_reason": not_run_by_reason,
        "signs": SIGNS,
        "profile_signs": PROFILE_SIGNS,
        "must_mark": MUST_MARK,
    }


def _asset(name: str) -> Markup:
    return Markup((files("loaderproof_reports._render") / "templates" / name).read_text(encoding="utf-8"))
