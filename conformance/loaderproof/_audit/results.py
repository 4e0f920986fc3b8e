"""Verdicts as the suite's result format, and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loaderproof._audit.checkers import Verdict, check
from loaderproof._audit.checkers.deliveries import COUNTS, by_epoch
from loaderproof._audit.coverage import covered, outside
from loaderproof._audit.data import AuditData
from loaderproof._session.result_file import blank_result
from loaderproof._session.wording import LONG_EVIDENCE
from loaderproof._spec.audit import ALL_REQUIREMENTS, OWN_REQUIREMENTS
from loaderproof_reports._formats.conformance import (
    AuditFinding,
    AuditSummary,
    CaseResult,
    ConformanceResult,
    EpochCounts,
    RequirementInfo,
)
from loaderproof_reports._text import count, listing

_KNOWN_BY = {"guess": "id field"}


@dataclass(frozen=True)
class Audited:
    """One loader and its verdicts."""

    name: str
    data: AuditData
    verdicts: Sequence[Verdict]

    @classmethod
    def of(cls, name: str, data: AuditData) -> "Audited":
        return cls(name, data, check(data))

    def having(self, outcome: str) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.outcome == outcome]

    @property
    def blind(self) -> bool:
        """Whether the main question, that of repeats between workers or ranks, is open."""
        asked = [verdict for verdict in self.verdicts if verdict.check in ("repeats", "repeated-tokens")]
        open_ = all(v.outcome == "not_run" for v in asked if v.requirement == asked[-1].requirement)
        return open_ and not (self.data.options.with_replacement or self.data.evaluation)

    @property
    def unchecked(self) -> list[str]:
        """The rules that apply and have no verdict, each with the reason."""
        return [*_by_reason([v for v in self.having("not_run") if not v.moot]), *self.data.problems]

    @property
    def fails(self) -> bool:
        return bool(self.having("fail") or (self.data.options.strict and self.unchecked))

    @property
    def workers(self) -> int:
        return self.data.traits.workers or 0

    def result(self, versions: Mapping[str, str], rerun: Sequence[str]) -> ConformanceResult:
        data = self.data
        setup = {"world_size": data.world_size, "workers": self.workers}
        asked = {name: value for name, value in vars(data.options).items() if name != "args"}
        result = blank_result({**versions, "name": self.name, "version": ""}, {"audit": asked | setup})
        result.requirements += [
            RequirementInfo(id=r.id, level=r.level, profile=r.profile, title=r.title, effect=r.effect)
            for r in OWN_REQUIREMENTS.values()
        ]
        result.audit_summary = AuditSummary(
            conclusion=self.conclusion(),
            findings=[
                AuditFinding(requirement=v.requirement, message=v.message, fix=v.fix)
                for v in self.having("fail")
            ],
            covered=covered(data),
            unchecked=self.unchecked,
            outside=outside(data),
            epochs=[
                EpochCounts.model_validate(row)
                for row in by_epoch(data.epochs, (v.evidence for v in self.having("fail")))
            ],
        )
        for verdict in self.verdicts:
            params = {"check": verdict.check} if verdict.check else {}
            failed, strictly = verdict.failed, data.options.strict and not verdict.moot
            evidence = {key: value for key, value in verdict.evidence.items() if key != COUNTS}
            case = CaseResult(
                id=verdict.requirement + (f"[check={verdict.check}]" if verdict.check else ""),
                requirement=verdict.requirement,
                params=params,
                outcome="fail" if strictly and verdict.outcome == "not_run" else verdict.outcome,
                message=f"{verdict.message}. Likely fix: {verdict.fix}." if failed else verdict.message,
                evidence={**evidence, "fix": verdict.fix, "setup": setup} if failed else {},
                rerun=list(rerun),
                breakdown=data.breakdown.kind if data.breakdown else "",
            )
            result.cases.append(case)
        return result

    def lines(self) -> list[tuple[str, str | None]]:
        """What the user reads, each line with its style."""
        known = (
            "tokens"
            if self.data.stride and not self.data.identified
            else _KNOWN_BY.get(self.data.by, self.data.by)
        )
        sizes = f"{count(self.data.world_size, 'rank')}, {count(self.workers, 'worker')} each"
        lines: list[tuple[str, str | None]] = [
            (f"{self.name}: {sizes}, samples known by their {known}", "bold")
        ]
        lines += [(f"  pass        {v.requirement:<8}  {v.message}", None) for v in self.having("pass")]
        lines += [
            (f"  no fault    {line}", None) for line in _by_reason([v for v in self.verdicts if v.moot], "  ")
        ]
        for verdict in self.having("fail"):
            lines += [("", None), (f"{verdict.requirement}: {verdict.message}", "bold red")]
            if self.data.breakdown is None:
                lines.append((f"  In training: {ALL_REQUIREMENTS[verdict.requirement].effect}", None))
            lines.append((f"  Likely fix: {verdict.fix}.", None))
            lines += [
                (f"\n{verdict.evidence[key]}", None) for key in LONG_EVIDENCE if verdict.evidence.get(key)
            ]
        return lines

    def ending(self) -> list[tuple[str, str | None]]:
        """The verdict in one sentence, and how far it reaches."""
        lines: list[tuple[str, str | None]] = [
            (self.conclusion(), "red" if self.fails else "yellow" if self.blind else "green"),
            (f"  Covered: {covered(self.data)}.", None),
        ]
        lines += [(f"  Not checked: {item}.", "yellow") for item in self.unchecked]
        if beyond := outside(self.data):
            lines += [
                ("  Not checked, since it lies outside this audit:", None),
                *((f"    {item}", None) for item in beyond),
            ]
        return lines

    def conclusion(self) -> str:
        if failing := dict.fromkeys(verdict.requirement for verdict in self.having("fail")):
            return f"{self.name} fails {listing(failing, 20)}."
        if not self.having("pass"):
            return f"Nothing could be checked of {self.name}."
        if self.fails:
            return (
                f"{self.name} fails --strict: no fault was found, but {count(len(self.unchecked), 'item')} "
                "could not be checked."
            )
        if self.blind:
            return f"No verdict on {self.name}: nothing failed, but repeats could not be checked."
        return f"No fault found in {self.name}, as far as it was checked."


def _by_reason(verdicts: Sequence[Verdict], separator: str = ": ") -> list[str]:
    reasons: dict[str, dict[str, None]] = {}
    for verdict in verdicts:
        reasons.setdefault(verdict.message, {})[verdict.requirement] = None
    return [f"{', '.join(ids)}{separator}{why}" for why, ids in reasons.items()]
