"""The history of nightly runs: a folder for each run, which appears whole or not at all."""

import os
import re
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from loaderproof_reports._compare.comparison import THRESHOLD, Comparison, compare_inputs
from loaderproof_reports._formats.files import InputError, write_atomically
from loaderproof_reports._formats.inputs import Inputs, list_results, results_in
from loaderproof_reports._formats.machine import describe_machine
from loaderproof_reports._render.report import write_report

_DRAFT = ".incoming-"
_ABANDONED_AFTER = 24 * 3600  # seconds; a live draft lasts as long as it takes to copy a few files


class History:
    """There is no index to keep in step, so the histories of several hosts merge by copying."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)

    def runs(self) -> list[Path]:
        """The folders of all runs, the oldest first."""
        return sorted(path for path in self.folder.glob("[!.]*") if path.is_dir() and any(results_in(path)))

    def add(self, results: str | Path) -> Path:
        """Copy the result files under a folder into the history as one run, and return its folder."""
        results = Path(results)
        inputs = list_results(results)
        read = [(listed.path, listed.read()) for listed in inputs.conformance]
        timed = [(listed.path, listed.read()) for listed in inputs.benchmarks]
        machines = [result.machine.id for _, result in timed] + [result.machine_id for _, result in read]
        machine = re.sub(r"[^A-Za-z0-9_.-]", "_", next(filter(None, machines), "") or describe_machine().id)
        started = min(result.started for _, result in (*read, *timed))
        name = f"{started:%Y%m%dT%H%M%SZ}-{machine[:60]}-{uuid.uuid4().hex[:8]}"
        draft = self.folder / f"{_DRAFT}{name}"
        self._remove_abandoned_drafts()
        try:
            for path, _ in (*read, *timed):
                write_atomically(
                    draft / (path.relative_to(results) if path != results else path.name), path.read_bytes()
                )
            return draft.rename(self.folder / name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def compare(
        self, run: str | Path, *, pinned: str | Path | None = None, threshold: float = THRESHOLD
    ) -> Comparison:
        """Compare a run with the earlier ones of its machine and settings, or with a pinned one.

        `pinned` is the name of a run of this history, or a path. A first run has nothing to be
        compared with, and no regression.
        """
        new = list_results(run)
        if pinned is not None:
            named = self.folder / pinned
            if not os.path.exists(named) and not os.path.exists(pinned):
                raise InputError(pinned, f"is neither a path nor the name of a run in {self.folder}.")
            return compare_inputs(list_results(named if os.path.exists(named) else pinned), new, threshold)
        others = [folder for folder in self.runs() if not folder.samefile(run)]
        old = list_results(others) if others else Inputs()
        heads = [listed.head for listed in new.conformance]
        machines = {head.machine_id for head in heads}
        start = min([head.started for head in heads] + [listed.head.started for listed in new.benchmarks])
        earlier = Inputs(
            [
                each
                for each in old.conformance
                if each.head.started < start and each.head.machine_id in machines
            ],
            [each for each in old.benchmarks if each.head.started < start],
        )
        return compare_inputs(earlier, new, threshold)

    def write_report(self, out_dir: str | Path) -> Path:
        """Rebuild the report. Concurrent runs take turns, so the last page written has all of them."""
        if not self.folder.is_dir():
            raise InputError(self.folder, "is not a history: it has no run yet.")
        with FileLock(self.folder / ".report.lock"):
            return write_report(self.folder, out_dir)

    def _remove_abandoned_drafts(self) -> None:
        for draft in self.folder.glob(f"{_DRAFT}*"):
            with suppress(OSError):  # Its owner, or another cleaner, got there first.
                if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER:
                    shutil.rmtree(draft)
