"""The loaders that a report shows, each with its answers, its profiles and the name that links use."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from loaderproof_reports._analysis.current import Checked
from loaderproof_reports._analysis.explanations import breakdown_noun, why_no_case
from loaderproof_reports._analysis.questions import QUESTIONS, Answer, Question, Word, answer
from loaderproof_reports._analysis.testbeds import Testbed
from loaderproof_reports._analysis.verdict import (
    Finding,
    ProfileStanding,
    ProfileVerdict,
    Standing,
    findings,
    profile_verdicts,
)
from loaderproof_reports._formats.conformance import Implementation

PROFILE_SIGNS = {
    ProfileStanding.MET: "✓",
    ProfileStanding.MET_QUICK: "(✓)",
    ProfileStanding.MET_EXCEPT: "✓*",
    ProfileStanding.NOT_MET: "✗",
    ProfileStanding.UNSUPPORTED: "⊘",
    ProfileStanding.NOT_FULLY_RUN: "?",
    ProfileStanding.NOT_RUN: "·",
}


@dataclass
class Loader:
    implementation: Implementation
    checked: Checked | None = None
    """None for an implementation that was only timed."""
    caveats: Sequence[str] = ()
    """What a publication says of its result, such as "earlier suite"."""
    profiles: dict[str, ProfileVerdict] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    answers: dict[Question, Answer] = field(default_factory=dict)
    key: str = ""
    """Its name in links, which stays the same when other loaders come and go."""

    @property
    def name(self) -> str:
        return self.implementation.name

    @property
    def note(self) -> str:
        return ", ".join(filter(None, [self.checked.note if self.checked else "", *self.caveats]))

    @property
    def label(self) -> str:
        return f"{self.implementation} ({self.note})" if self.note else str(self.implementation)

    @property
    def audited(self) -> bool:
        return bool(self.checked and self.checked.result.audit_summary)

    def anchor(self, topic: str) -> str:
        return f"{_slug(topic)}.{self.key}"

    def why_not_run(self, profile: str) -> str:
        """The first reason for which the profile lacks a verdict."""
        assert self.checked
        result = self.checked.result
        members = [each.id for each in result.requirements if each.profile == profile]
        if not members:
            return "the suite of this run did not have that profile"
        cases = (case for case in result.cases if case.requirement in members and case.outcome == "not_run")
        return next((case.message for case in cases if case.message), why_no_case(result, members[0]))

    def profiles_that_are(self, *standings: str) -> dict[str, ProfileVerdict]:
        return {name: verdict for name, verdict in self.profiles.items() if verdict.standing in standings}

    def having(self, standing: str) -> list[Finding]:
        return [finding for finding in self.findings if finding.standing == standing]

    @property
    def broken(self) -> dict[str, str]:
        """The requirements whose promise is broken, each with the promise's source."""
        return {each.requirement.id: each.smallest.source for each in self.having(Standing.BROKEN_PROMISE)}

    @property
    def limits(self) -> dict[str, str]:
        """The `must` requirements that fail as the library says, each id with its label."""
        musts = (each for each in self.having(Standing.STATED_LIMIT) if each.requirement.level == "must")
        return {each.requirement.id: _label(each) for each in musts}

    @property
    def differences(self) -> dict[str, dict[str, str]]:
        """The other failures of a `must` that no limit covers: by a heading, each id with its label."""
        musts = [each for each in self.having(Standing.DIFFERS) if each.requirement.level == "must"]
        groups: dict[str, dict[str, str]] = {}
        for finding in [*sorted(musts, key=lambda each: each.inherited_from), *self.having(Standing.FLAKY)]:
            origin = finding.inherited_from and f"from {finding.inherited_from}"
            heading = "flaky" if finding.standing is Standing.FLAKY else origin
            groups.setdefault(heading, {})[finding.requirement.id] = _label(finding)
        for case in self.checked.result.cases if self.checked else ():
            if case.outcome == "error":
                groups.setdefault("error", {})[case.requirement] = case.requirement
        return groups


def _label(finding: Finding) -> str:
    noun = breakdown_noun(finding.smallest)
    return f"{finding.requirement.id} ({noun})" if noun else finding.requirement.id


def loaders(
    shown: list[Checked], testbeds: list[Testbed], caveats: Mapping[str, Sequence[str]]
) -> list[Loader]:
    """Audits that found a fault come first. Libraries follow by their answers, then by their profiles."""
    found = [
        Loader(
            each.result.implementation,
            each,
            caveats.get(each.result.implementation.name, ()),
            profile_verdicts(each.result),
            findings(each.result),
            {question: answer(question, each.result) for question in QUESTIONS},
        )
        for each in shown
    ]
    found.sort(key=_rank)
    checked = {loader.implementation for loader in found}
    untested = dict.fromkeys(QUESTIONS, Answer(Word.NOT_RUN, "it was only timed"))
    found += [Loader(timed, answers=untested) for timed in timed_loaders(testbeds) if timed not in checked]
    _give_keys(found)
    return found


_POINTS = {Word.YES: 3, Word.EXCEPT: 2, Word.NOT_FULLY_RUN: 1}


def _rank(loader: Loader) -> tuple[int, ...]:
    if loader.audited:
        return 0, not loader.findings
    points = sum(_POINTS.get(each.word, 0) for each in loader.answers.values())
    met = sum(verdict.standing.met for verdict in loader.profiles.values())
    return 1, -points, -met - len(loader.profiles_that_are(ProfileStanding.MET_EXCEPT)), len(loader.broken)


def _give_keys(found: list[Loader]) -> None:
    """The plain name goes to the newest whole run. Any other adds its version, and then what else differs."""

    def claim(loader: Loader) -> tuple[bool, float]:
        result = loader.checked.result if loader.checked else None
        return (
            (True, 0)
            if result is None
            else (bool(result.scope) or not result.complete, -result.started.timestamp())
        )

    taken: set[str] = set()
    for loader in sorted(found, key=claim):
        versioned = f"{loader.name}@{loader.implementation.version}"
        noted = f"{versioned} {loader.checked.note}" if loader.checked and loader.checked.note else versioned
        wanted = [loader.name, noted, *(f"{noted} {number}" for number in range(2, len(found) + 2))]
        loader.key = next(key for key in map(_slug, wanted) if key not in taken)
        taken.add(loader.key)


def _slug(text: str) -> str:
    return re.sub(r"[^\w.:@+-]+", "-", text)


def timed_loaders(testbeds: list[Testbed]) -> list[Implementation]:
    loaders = {speed.implementation for each in testbeds for panel in each.panels for speed in panel.loaders}
    return sorted(loaders, key=str)
