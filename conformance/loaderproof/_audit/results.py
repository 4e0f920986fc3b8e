"""Verdicts as the suite's result format, and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from loaderproof._audit.checkers import Verdict, check
from loaderproof._audit.data import AuditData
from loaderproof._session.result_file import blank_result
from loaderproof._session.wording import LONG_EVIDENCE
from loaderproof._spec import REQUIREMENTS
from loaderproof_reports._formats.conformance import CaseResult, ConformanceResult
from loaderproof_reports._text import count, listing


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
        asked = [verdict for verdict in self.verdicts if verdict.check == "repeats"]
        open_ = not asked or asked[-1].outcome == "not_run"
        return open_ and not (self.data.options.with_replacement or self.data.evaluation)

    @property
    def workers(self) -> int:
        return self.data.traits.workers or 0

    def result(self, versions: Mapping[str, str], rerun: Sequence[str]) -> ConformanceResult:
        data = self.data
        setup = {"world_size": data.world_size, "workers": self.workers}
        asked = {name: value for name, value in vars(data.options).items() if name != "args"}
        result = blank_result({**versions, "name": self.name, "version": ""}, {"audit": asked | setup})
        for verdict in self.verdicts:
            params = {"check": verdict.check} if verdict.check else {}
            failed = verdict.outcome == "fail"
            case = CaseResult(
                id=verdict.requirement + (f"[check={verdict.check}]" if verdict.check else ""),
                requirement=verdict.requirement,
                params=params,
                outcome=verdict.outcome,
                message=f"{verdict.message}. Likely fix: {verdict.fix}." if failed else verdict.message,
                evidence={**verdict.evidence, "fix": verdict.fix, "setup": setup} if failed else {},
                rerun=list(rerun),
            )
            result.cases.append(case)
        return result

    def lines(self) -> list[tuple[str, str | None]]:
        """What the user reads, each line with its style."""
        known = "id" if self.data.identified else "content"
        sizes = f"{count(self.data.world_size, 'rank')}, {count(self.workers, 'worker')} each"
        lines: list[tuple[str, str | None]] = [
            (f"{self.name}: {sizes}, samples known by their {known}", "bold")
        ]
        lines += [(f"  pass        {v.requirement:<8}  {v.message}", None) for v in self.having("pass")]
        reasons: dict[str, dict[str, None]] = {}
        for verdict in self.having("not_run"):
            reasons.setdefault(verdict.message, {})[verdict.requirement] = None
        lines += [(f"  not checked  {', '.join(ids):<8}  {why}", "yellow") for why, ids in reasons.items()]
        for verdict in self.having("fail"):
            lines += [("", None), (f"{verdict.requirement}: {verdict.message}", "bold red")]
            if self.data.breakdown is None:
                lines.append((f"  In training: {REQUIREMENTS[verdict.requirement].effect}", None))
            lines.append((f"  Likely fix: {verdict.fix}.", None))
            lines += [
                (f"\n{verdict.evidence[key]}", None) for key in LONG_EVIDENCE if verdict.evidence.get(key)
            ]
        return lines

    def conclusion(self) -> str:
        if failing := dict.fromkeys(verdict.requirement for verdict in self.having("fail")):
            return f"{self.name} fails {listing(failing, 20)}."
        if not self.having("pass"):
            return f"Nothing could be checked of {self.name}."
        if self.blind:
            return f"No verdict on {self.name}: nothing failed, but repeats could not be checked."
        return f"No fault found in {self.name}."
