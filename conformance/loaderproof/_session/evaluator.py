"""Turn a case into its result: run its test, and decide what its ending means."""

import time
import traceback
from collections.abc import Iterable
from itertools import groupby, islice
from typing import Any

from loaderproof._checkers.finding import where
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import BrokeDown, Harness
from loaderproof._harness.errors import HarnessError, NotRun, OtherFault
from loaderproof._suite.cases import Case, Violated, catalogue
from loaderproof_reports._formats.conformance import CaseResult

_CRASH_EVIDENCE = frozenset({"traceback", "stacks"})


class Evaluator:
    def __init__(self, harness: Harness) -> None:
        self.harness = harness
        self.blockers: dict[str, Case] = {}
        """For each case that a fault blocked, the case which that fault fails. It may not be selected."""
        self._results: dict[str, CaseResult] = {}
        self._asking: set[str] = set()  # two cases may each be blocked by the other's scenario

    def evaluate(self, case: Case) -> CaseResult:
        if case.id not in self._results:
            started = time.monotonic()
            fields = self._tell(case)
            if fields["outcome"] == "fail":
                scenario = case.scenario
                scale = {"world_size": scenario.ranks, "workers": scenario.workers, "size": scenario.size}
                fields["evidence"]["setup"] = scale
            flags = self.harness.target.arguments or ("--impl", self.harness.target.spec)
            if self.harness.timeout_scale != 1:
                flags = (*flags, "--timeout-scale", f"{self.harness.timeout_scale:g}")
            self._results[case.id] = CaseResult(
                id=case.id,
                requirement=case.requirement.id,
                params=dict(case.params),
                job=case.scenario.dimensions(),
                rerun=["loaderproof", "check", *flags, "--only", case.selector],
                seconds=round(time.monotonic() - started, 3),
                **fields,
            )
        return self._results[case.id].model_copy()

    def adopt(self, other: "Evaluator", case: Case) -> None:
        """Take the result that another evaluator has for the case, and for the case that blocked it."""
        self._results.setdefault(case.id, other._results[case.id])
        if (blocker := other.blockers.get(case.id)) is not None:
            self.blockers[case.id] = blocker
            self._results.setdefault(blocker.id, other._results[blocker.id])

    def quick_cases(self, cases: Iterable[Case]) -> list[Case]:
        """The quick cases that are supported. For the others, the cheapest of the same kind that is."""
        chosen = []
        for _, group in groupby(cases, key=lambda case: case.requirement.id):
            ranked = sorted(group, key=lambda case: (not case.quick, case.scenario.cost))
            own = [case for case in ranked if case.quick and self.supports(case)]
            for kind in dict.fromkeys(_kind(case) for case in ranked if case.quick):
                if kind not in map(_kind, own):
                    own += islice((case for case in ranked if _kind(case) == kind and self.supports(case)), 1)
            chosen += own or [next(filter(self.supports, ranked), ranked[0])]
        return chosen

    def supports(self, case: Case) -> bool:
        try:
            return self.harness.supports(case.scenario)
        except HarnessError:
            return True  # checking the case reports it

    def _tell(self, case: Case) -> dict[str, Any]:
        promise: dict[str, Any] = {"promised": False}
        try:
            promise = self._promise(case)
            remark = case.test(self.harness, case.scenario)
        except Violated as violated:
            finding = violated.finding
            return {
                "outcome": "fail",
                "message": finding.message,
                "evidence": dict(finding.evidence),
                **self._claims(case, crashed=not _CRASH_EVIDENCE.isdisjoint(finding.evidence)),
            }
        except BrokeDown as broken:
            fields = self._charge(case, broken)
            return fields | (self._claims(case, crashed=True) if fields["outcome"] == "fail" else promise)
        except Unsupported as refusal:
            return {"outcome": "unsupported", "message": str(refusal), "promised": False}
        except OtherFault as fault:
            return self._refer(case, fault) | promise
        except NotRun as reason:
            return {"outcome": "not_run", "message": str(reason), **promise}
        except Exception as error:
            text = str(error) if isinstance(error, HarnessError) else traceback.format_exc()
            lines = text.strip().splitlines()
            message = (
                lines[-1]
                if len(lines) == 1 or lines[0].startswith("Traceback")
                else f"{lines[0]} {lines[-1]}"
            )
            return {"outcome": "error", "message": message, "evidence": {"traceback": text}, **promise}
        return {"outcome": "pass", "message": remark or "", **promise}

    def _promise(self, case: Case, crashed: bool = False) -> dict[str, Any]:
        promises, id = self.harness.promises(case.scenario), case.requirement.id
        if id in promises.limits and not (crashed and id in promises.guarantees):
            return {"promised": False, "source": promises.limits[id]}
        return {"promised": id in promises.guarantees, "source": promises.guarantees.get(id, "")}

    def _claims(self, case: Case, crashed: bool) -> dict[str, Any]:
        """What the adapter says of a failure."""
        origin = self.harness.promises(case.scenario).inherited.get(case.requirement.id, "")
        return self._promise(case, crashed) | {"inherited_from": origin}

    def _charge(self, case: Case, broken: BrokeDown) -> dict[str, Any]:
        """One crash is one finding, and whose it is does not depend on what was selected."""
        breakdown = broken.breakdown
        message = f"{breakdown.message} {where(broken.scenario, breakdown.epoch)}"
        owner = _bearer(broken) or case
        # The owner's test may excuse or never meet the crash, which must then not go unreported.
        if owner.id != case.id and self._fails(owner, on_behalf_of=case):
            self.blockers[case.id] = owner
            return {"outcome": "not_run", "message": f"blocked by the failure of {owner.id}: {message}"}
        evidence = dict(breakdown.evidence)
        return {"outcome": "fail", "message": message, "evidence": evidence, "breakdown": breakdown.kind}

    def _refer(self, case: Case, fault: OtherFault) -> dict[str, Any]:
        """A fault that a case has met is reported, also if no selected case of its requirement shows it."""
        others = [other for other in catalogue() if other.requirement.id == fault.requirement]
        others.sort(key=lambda other: (_kind(other) != _kind(case), not other.quick, other.scenario.cost))
        if blocker := next((other for other in others if self._fails(other, on_behalf_of=case)), None):
            self.blockers[case.id] = blocker
            return {"outcome": "not_run", "message": str(fault)}
        message = f"{fault}, but only this case shows it {where(case.scenario)}"
        return {"outcome": "fail", "message": message, "evidence": {}}

    def _fails(self, owner: Case, on_behalf_of: Case) -> bool:
        if on_behalf_of.id in self._asking:
            return False
        self._asking.add(on_behalf_of.id)
        try:
            return self.evaluate(owner).outcome == "fail"
        finally:
            self._asking.discard(on_behalf_of.id)


def _kind(case: Case) -> tuple[str | None, bool]:
    """Cases of one kind use the same parts of a loader."""
    return case.scenario.feature, case.scenario.ranks > 1


def _bearer(broken: BrokeDown) -> Case | None:
    """Of the cases that share the scenario, the one whose requirement the breakdown bears on."""
    scenario = broken.scenario
    sharing = {case.requirement.id: case for case in catalogue() if case.scenario == scenario}
    subjects = {
        "SEED-16": (scenario.seed or 0) >= 2**31,
        "MP-02": scenario.start_method is not None,
        "SHARD-09": scenario.launcher != "fork",
        "SHARD-06": scenario.size < scenario.ranks,
        "SHARD-01": scenario.ranks > 1,
        "CORE-04": bool(broken.breakdown.epoch),
        "MP-01": scenario.workers > 0,
        "CORE-01": True,
    }
    for id, bears in subjects.items():
        if bears and id in sharing:
            return sharing[id]
    return next(iter(sharing.values()), None)
