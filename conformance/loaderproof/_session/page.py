"""The page with which a run ends."""

from collections.abc import Sequence
from pathlib import Path

import loaderproof_reports
from loaderproof._util.terminal import warn
from loaderproof_reports._formats.files import InputError


def write_page(out: Path, own_files: Sequence[Path]) -> Path:
    """Of every result in `out`. A damaged file that lay there already costs only itself and its peers."""
    try:
        return loaderproof_reports.write_report([out], out)
    except InputError as error:
        warn(f"{error} The page shows this run alone.")
        return loaderproof_reports.write_report(own_files, out)
