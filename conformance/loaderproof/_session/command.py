"""One run of `check`: each implementation in turn, then the summary, the page and the exit code."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from loaderproof._adapters.loading import AdapterError
from loaderproof._harness.controller.harness import Harness
from loaderproof._harness.controller.host import host_warnings
from loaderproof._harness.environments import resolve_target
from loaderproof._session import junit
from loaderproof._session.ahead import Ahead
from loaderproof._session.exploring import Exploration
from loaderproof._session.known import Entry, KnownFailures, add_failures
from loaderproof._session.page import write_page
from loaderproof._session.plugin import run_tests
from loaderproof._session.progress import CaseProgress
from loaderproof._session.result_file import DistinctNames, ResultFile, result_path
from loaderproof._session.selection import Selection
from loaderproof._session.session import CheckSession
from loaderproof._session.summary import show_result
from loaderproof._suite.cases import Case
from loaderproof._suite.generated.cases import GeneratedCase
from loaderproof._util.defaults import RERUNS
from loaderproof._util.errors import Exit, gravest
from loaderproof._util.terminal import complain, note, say, warn
from loaderproof_reports._analysis.verdict import profile_standings, unexpected_failures
from loaderproof_reports._formats.conformance import CaseResult
from loaderproof_reports._text import count


@dataclass(kw_only=True)
class CheckCommand:
    implementations: Sequence[str]
    selection: Selection
    out: Path
    known: Sequence[KnownFailures] = ()
    write_known: Path | None = None
    install: bool = False
    extras: Sequence[str] = ()
    timeout_scale: float = 1.0
    reruns: int = RERUNS

    _names: DistinctNames = field(default_factory=DistinctNames)
    _applied: set[Path] = field(default_factory=set)
    _done: list[tuple[ResultFile, list[Entry]]] = field(default_factory=list)
    """Each result, with the known failures that it showed to be stale."""

    def perform(self) -> Exit:
        codes, unloadable = [], []
        for warning in host_warnings():
            warn(warning)
        try:
            for name in self.implementations:
                try:
                    target = resolve_target(name, install=self.install, extras=self.extras, say=note)
                    with Harness(target, self.timeout_scale) as harness:
                        self._examine(harness, name)
                except AdapterError as error:
                    complain(error)
                    unloadable.append(name)
                    codes.append(Exit.USAGE)
        except KeyboardInterrupt:
            if not self._done:
                raise
            codes.append(Exit.INTERRUPTED)
        if not self._done:
            return gravest(codes)

        for written, _ in self._done:
            show_result(written.result)
        say()
        for file in self.known:
            if file.path not in self._applied:
                warn(f"{file.path} is for {file.implementation!r}, which was not checked.")
        codes += self._conclude()
        if unloadable:
            say(f"Not checked, for the reasons above: {', '.join(unloadable)}.", "red")
        if Exit.INTERRUPTED in codes:
            say(f"Interrupted. The results so far are in {self.out}; `loaderproof report` makes their page.")
            if self.write_known:
                say(f"Nothing was written to {self.write_known}, which would list only some of the failures.")
            return Exit.INTERRUPTED
        if self.write_known:
            added = add_failures(self.write_known, self._done[0][0].result)
            say(f"Added {count(added, 'known failure')} to {self.write_known}.")
        say(f"Report: {write_page(self.out, [written.path for written, _ in self._done])}")
        return gravest(codes)

    def _examine(self, harness: Harness, typed: str) -> None:
        own_name = harness.description["name"]
        alone = len(self.implementations) == 1
        files = [file for file in self.known if alone or file.implementation in ("", own_name, typed)]
        self._applied.update(file.path for file in files)
        session = CheckSession(harness, [entry for file in files for entry in file.entries], self.reruns)
        cases = self.selection.cases(session.evaluator)
        session.selected = set(cases)
        name = self._names.claim(own_name)
        written = ResultFile(
            self.out, harness.description | {"name": name}, self.selection.as_stored(), cases
        )
        self._done.append((written, session.stale))
        subject = count(len(cases), "case")
        if (selection := self.selection).explore:
            subject = f"{count(selection.explore, 'random setup')} from seed {selection.seed}"
        note(f"Checking {written.result.implementation} on {subject}", "bold")
        progress = CaseProgress(cases)

        def keep(result: CaseResult) -> None:
            written.add(result)
            progress.add(result)

        session.on_result = keep
        try:
            if selection.explore:
                Exploration(session, selection.requirements(), selection.quick).run(
                    selection.explore, selection.seed
                )
            else:
                _run_cases(session, cases, progress)
            written.result.complete = True
        finally:
            written.save()
            junit.write_junit(written.result, session.stale, result_path(self.out, name, junit.SUFFIX))
        for warning in session.unknown_ids(cases):
            warn(warning)

    def _conclude(self) -> list[Exit]:
        """Say each reason for an exit code other than 0."""
        reasons: list[tuple[Exit, str]] = []
        for written, stale in self._done:
            result, name, earlier = written.result, written.result.implementation.name, len(reasons)
            if failed := dict.fromkeys(case.requirement for case in unexpected_failures(result)):
                reasons.append((Exit.FAILED, f"{name} fails {', '.join(failed)}."))
            reasons += [(Exit.FAILED, f"{name}: {entry.stale_message}") for entry in stale]
            standings = profile_standings(result)
            for profile in self.selection.profiles:
                if not standings[profile].met and result.complete:
                    reasons.append((Exit.FAILED, f"{name} does not meet the profile {profile}."))
            if errors := sum(case.outcome == "error" for case in result.cases):
                blame = "the fault is the harness's or the adapter's"
                reasons.append((Exit.HARNESS, f"{name}: {errors} of the cases ended in an error; {blame}."))
            if len(reasons) == earlier and not any(case.outcome in ("pass", "fail") for case in result.cases):
                whose = f" for {name}" if len(self._done) > 1 else ""
                reasons.append((Exit.USAGE, f"No case could be checked{whose}."))
        for _, sentence in reasons:
            say(sentence, "red")
        return [code for code, _ in reasons]


def _run_cases(session: CheckSession, cases: Sequence[Case], progress: CaseProgress) -> None:
    fixed = [case for case in cases if not isinstance(case, GeneratedCase)]
    with progress, Ahead(session.evaluator, fixed) as ahead:

        def start(case: Case) -> None:
            progress.start(case)
            for finished in ahead.finished(case):
                session.evaluate(finished)

        if fixed:
            run_tests(session, fixed, start)
        for case in cases[len(fixed) :]:  # pytest collects no test for these
            start(case)
            session.evaluate(case)
