"""Progress: a bar on a terminal, and in a log a line for each requirement."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from loaderproof._session.wording import tally
from loaderproof._suite.cases import Case
from loaderproof._util.terminal import console
from loaderproof_reports._formats.conformance import CaseResult
from loaderproof_reports._text import printable


class CaseProgress:
    def __init__(self, cases: Sequence[Case]) -> None:
        self._waiting = {case.id for case in cases}
        self._total = len(cases)
        self._planned = Counter(case.requirement.id for case in cases)
        self._done: dict[str, list[CaseResult]] = {}
        self._console = console(stderr=True)
        columns = BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn()
        self._bar = Progress(
            *columns,
            TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=not self._console.is_interactive,
        )
        self._task = self._bar.add_task("", total=self._total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def start(self, case: Case) -> None:
        self._bar.update(self._task, description=case.id)

    def add(self, result: CaseResult) -> None:
        if result.id not in self._waiting:
            return
        self._waiting.remove(result.id)
        self._bar.advance(self._task)
        done = self._done.setdefault(result.requirement, [])
        done.append(result)
        wrong = any(case.outcome in ("fail", "error") for case in done)
        if len(done) == self._planned[result.requirement] and (wrong or self._bar.disable):
            count = f"[{self._total - len(self._waiting):>{len(str(self._total))}}/{self._total}]"
            seconds = sum(case.seconds for case in done)
            line = f"{count} {result.requirement:<10} {tally(done)} ({seconds:.1f} s)"
            self._console.print(printable(line), style="red" if wrong else None, soft_wrap=True)
