"""Writes `index.html`, `report.md` and the CSV tables."""

import base64
import hashlib
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from loaderproof_reports._analysis import explanations
from loaderproof_reports._analysis.current import Checked, current_results
from loaderproof_reports._analysis.tables import tables
from loaderproof_reports._analysis.testbeds import Testbed, group_by_testbed
from loaderproof_reports._formats import benchmarks
from loaderproof_reports._formats.files import csv_text, write_atomically
from loaderproof_reports._formats.inputs import Paths, list_results
from loaderproof_reports._render import evidence
from loaderproof_reports._render.grid import SIGNS, grid_rows
from loaderproof_reports._render.headline import (
    MUST_MARK,
    PROFILE_SIGNS,
    SpeedWords,
    answers,
    failing_a_must,
    timed_loaders,
)
from loaderproof_reports._render.templating import render

if TYPE_CHECKING:
    from loaderproof_reports._render.charts import Gallery

CHARTED_TESTBEDS = 3  # A testbed's charts cost seconds and about 1 MB. Further testbeds get their tables.


def write_report(paths: Paths, out_dir: str | Path) -> Path:
    """Report on result files and folders, and return the path of `index.html`.

    Raises `InputError`, before anything is written, if a file cannot be used.
    """
    out_dir = Path(out_dir)
    inputs = list_results(paths)
    shown, testbeds = current_results(inputs.conformance), group_by_testbed(inputs.benchmarks)
    words = SpeedWords(failing_a_must(shown))
    galleries, overview = _draw(testbeds, words)
    context = _context(shown, testbeds, out_dir) | {
        "words": words,
        "superseded": len(inputs.conformance) - len(shown),
    }
    script = _asset("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = render(
        "page.html.j2", **context, galleries=galleries, style=_asset("page.css"), script=script, digest=digest
    )
    markdown = render("report.md.j2", **context, overview=bool(overview))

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


def _context(shown: list[Checked], testbeds: list[Testbed], out_dir: Path) -> dict[str, object]:
    ranked = answers(shown, testbeds)
    columns = [answer.checked for answer in ranked if answer.checked]
    rows = grid_rows(columns)
    return {
        "answers": ranked,
        "columns": columns,
        "audits": [checked for checked in columns if checked.result.audit_summary],
        "rows": rows,
        "profiles": list(dict.fromkeys(row.requirement.profile for row in rows)),
        "findings": [[row.cells[at] for row in rows if row.cells[at].finding] for at in range(len(columns))],
        "testbeds": testbeds,
        "timed": timed_loaders(testbeds),
        "newest": max(
            [checked.result.started for checked in shown] + [testbed.newest.started for testbed in testbeds]
        ),
        "bench": benchmarks,
        "evidence": evidence,
        "explain": explanations,
        "link": partial(evidence.link, out_dir=out_dir),
        "signs": SIGNS,
        "profile_signs": PROFILE_SIGNS,
        "must_mark": MUST_MARK,
    }


def _asset(name: str) -> Markup:
    return Markup((files("loaderproof_reports._render") / "templates" / name).read_text(encoding="utf-8"))
