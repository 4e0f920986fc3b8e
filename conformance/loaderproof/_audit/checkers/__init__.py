"""Pure functions from audit data to verdicts, under the ids of the suite."""

from dataclasses import replace

from loaderproof._audit.checkers import loss, order, randomness, repeats, steps
from loaderproof._audit.checkers.samples import Samples
from loaderproof._audit.checkers.verdict import Verdict, failed, unchecked
from loaderproof._audit.data import AuditData
from loaderproof._spec import REQUIREMENTS

__all__ = ["Verdict", "check"]


def check(data: AuditData) -> list[Verdict]:
    if data.shortage:
        return [unchecked("CORE-01", data.shortage)]
    verdicts = _breakdown(data) or _delivery(data)
    if data.evaluation:
        verdicts = [_for_evaluation(verdict) for verdict in verdicts]
    ids = list(REQUIREMENTS)
    return sorted(verdicts, key=lambda verdict: ids.index(verdict.requirement))


def _for_evaluation(verdict: Verdict) -> Verdict:
    """Validation may read everything on each rank, or shard exactly and so take unequal steps."""
    harmless = verdict.requirement == "SHARD-03" or verdict.message.startswith(repeats.NO_SHARDING)
    if verdict.outcome != "fail" or not harmless:
        return verdict
    message = f"{verdict.message}; a fault only if this unshuffled loader is trained on"
    return replace(unchecked(verdict.requirement, message), check=verdict.check)


def _breakdown(data: AuditData) -> list[Verdict]:
    """One crash is one finding."""
    if (breakdown := data.breakdown) is None:
        return []
    first = "SHARD-01" if data.world_size > 1 else "CORE-01"
    fix = "see the traceback below"
    if breakdown.kind == "hung":
        fix = "see the stacks below; if the loader is merely slow, raise --timeout-scale"
    elif breakdown.kind == "died":
        fix = "see the output below; SIGKILL usually means that memory ran out"
    return [failed("CORE-04" if breakdown.epoch else first, breakdown.message, fix, breakdown.evidence)]


def _delivery(data: AuditData) -> list[Verdict]:
    if not any(each.steps for each in data.rank_epochs) and not (data.baseline and data.baseline.steps):
        return [unchecked("CORE-01", "the loader delivered no batch")]
    again, runs = steps.whole_again(data)
    data = replace(data, runs=runs)
    samples = Samples(data)
    return [
        *again,
        *repeats.check(samples),
        *loss.check(samples),
        *steps.equal_steps(data),
        *steps.true_length(data),
        *order.check(samples),
        *randomness.check(samples),
    ]
