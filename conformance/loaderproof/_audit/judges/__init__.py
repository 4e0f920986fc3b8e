"""Pure functions from a study to verdicts, under the ids of the suite."""

from dataclasses import replace

from loaderproof._audit.judges import draws, loss, order, repeats, steps
from loaderproof._audit.judges.samples import Samples
from loaderproof._audit.judges.verdict import Verdict, failed, unjudged
from loaderproof._audit.study import Study
from loaderproof._spec import REQUIREMENTS

__all__ = ["Verdict", "judge"]


def judge(study: Study) -> list[Verdict]:
    verdicts = _breakdown(study) or _delivery(study)
    if study.evaluation:
        verdicts = [_for_evaluation(verdict) for verdict in verdicts]
    ids = list(REQUIREMENTS)
    return sorted(verdicts, key=lambda verdict: ids.index(verdict.requirement))


def _for_evaluation(verdict: Verdict) -> Verdict:
    """Validation may read everything on each rank, or shard exactly and so take unequal steps."""
    harmless = verdict.requirement == "SHARD-03" or verdict.message.startswith(repeats.NO_SHARDING)
    if verdict.outcome != "fail" or not harmless:
        return verdict
    message = f"{verdict.message}; a fault only if this unshuffled loader is trained on"
    return replace(unjudged(verdict.requirement, message), check=verdict.check)


def _breakdown(study: Study) -> list[Verdict]:
    """One crash is one finding."""
    if (breakdown := study.breakdown) is None:
        return []
    first = "SHARD-01" if study.world_size > 1 else "CORE-01"
    fix = "see the traceback below"
    if breakdown.kind == "hung":
        fix = "see the stacks below; if the loader is merely slow, raise --timeout-scale"
    elif breakdown.kind == "died":
        fix = "see the output below; SIGKILL usually means that memory ran out"
    return [failed("CORE-04" if breakdown.epoch else first, breakdown.message, fix, breakdown.evidence)]


def _delivery(study: Study) -> list[Verdict]:
    if not any(each.steps for each in study.passes) and not (study.baseline and study.baseline.steps):
        return [unjudged("CORE-01", "the loader delivered no batch")]
    again, runs = steps.whole_again(study)
    study = replace(study, runs=runs)
    samples = Samples(study)
    return [
        *again,
        *repeats.judge(samples),
        *loss.judge(samples),
        *steps.equal_steps(study),
        *steps.true_length(study),
        *order.judge(samples),
        *draws.judge(samples),
    ]
