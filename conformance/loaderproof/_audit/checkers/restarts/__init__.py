"""The starts of a recorded job, each judged as a restart of those before it.

Work after the last checkpoint is redone by right. So a restart is right if there is one cut in what went
before, the same on all ranks, such that the steps before it and those of the restart make whole epochs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from loaderproof._audit.checkers.continuity import amount, unit
from loaderproof._audit.checkers.restarts import between_epochs, within_epoch
from loaderproof._audit.checkers.restarts.lineage import (
    Cut,
    Lineage,
    epochs_ahead,
    joined,
    known_cuts,
    possible_cuts,
)
from loaderproof._audit.checkers.restarts.restart import Restart
from loaderproof._audit.checkers.restarts.within_epoch import Joint
from loaderproof._audit.checkers.samples import Samples
from loaderproof._audit.checkers.verdict import Verdict, passed, unchecked
from loaderproof._audit.data import Epoch
from loaderproof_reports._text import count

_UNKNOWN = (
    "no checkpoint was seen, so that is right only if the last one lay that far back; save the loader's "
    "state_dict"
)


@dataclass(frozen=True)
class _Judged:
    restart: Restart
    cut: Cut
    joint: Joint
    lineage: Lineage
    known: bool = False
    """The cut is that of a checkpoint that was seen."""
    fits: bool = False


def check(samples: Samples) -> tuple[list[Verdict], list[Epoch]]:
    """Also gives the epochs that several starts have shared, and that were counted and found whole."""
    data = samples.data
    if data.recorded is None or data.evaluation or len(data.runs) < 2:
        return [], []
    starts = [[samples.without_replicas(epoch) for epoch in run] for run in data.runs]
    judged: list[_Judged] = []
    for _ in starts[1:]:
        judged.append(_judged(Restart(samples, starts, [starts[0], *(each.lineage for each in judged)])))
    verdicts = []
    for number, each in enumerate(judged, 2):
        verdict = _with_redone(each, _in_hindsight(each, judged[number - 1 :]))
        verdicts.append(replace(verdict, check=f"start-{number}"))
        if not verdict.failed and (later := between_epochs.later_epochs(each.restart, each.lineage)):
            verdicts.append(replace(later, check=f"start-{number}-later-epochs"))
    return verdicts, [each.lineage[each.cut.index] for each in judged if each.joint.counted]


def _judged(restart: Restart) -> _Judged:
    cuts = known_cuts(restart.lineages, restart.first)
    known, saved = bool(cuts), {(id(cut.epoch), cut.step) for cut in cuts}
    # The loop may have been behind the loader when it saved.
    cuts += [
        replace(cut, step=cut.step - back)
        for cut in cuts
        for back in range(1, min(restart.ahead, cut.step) + 1)
    ]
    wrong = None
    for cut in cuts or possible_cuts(restart.lineages, restart.first):
        judged = _at(restart, cut)
        if judged.joint.verdict.failed:
            wrong = wrong or judged
        elif known and (id(cut.epoch), cut.step) not in saved and not restart.data.traits.reads_ahead:
            why = (
                f"{restart.name} goes on at step {cut.step:,} of {cut.epoch.title}, before that of its "
                "checkpoint; that is right only if the loop reads so far ahead of its training"
            )
            return _open(judged, why)
        else:
            return replace(judged, known=known, fits=True)
    assert wrong is not None
    first = restart.first
    if restart.sees_training and not restart.has_trained and first.size and not first.whole:
        why = f"{restart.name} has not trained yet, so it may be reading its way to the checkpoint"
        return _open(wrong, why)
    if _lacks_records(restart, wrong.cut):
        why = f"{restart.name} cannot be joined to the one before, since part of their records is missing"
        return _open(wrong, why)
    if _past_the_records(restart, known):
        why = (
            f"{restart.name} loads a checkpoint that no record shows being saved, and goes on past the last "
            "recorded step; either the end of the earlier records is missing, or the resume skips samples"
        )
        return _open(wrong, why)
    return wrong


def _open(judged: _Judged, why: str) -> _Judged:
    return replace(judged, joint=Joint(unchecked(judged.joint.verdict.requirement, why)))


def _lacks_records(restart: Restart, cut: Cut) -> bool:
    first = restart.first
    parts = cut.epoch, *restart.data.runs[len(restart.lineages) - 1], first
    return (
        any(each.steps < cut.step - restart.ahead - 1 and not each.ended for each in cut.epoch.ranks)
        or bool(restart.rest and not restart.rest[0].attended and not first.whole)
        or not (cut.epoch.attended and first.attended)
        or any(each.damaged for part in parts for each in part.ranks)
    )


def _past_the_records(restart: Restart, known: bool) -> bool:
    """A node that crashes may lose the last lines of its records, and with them the checkpoint's."""
    first, last = restart.first, restart.lineages[-1][-1]
    ranks = [each for lineage in restart.lineages for epoch in lineage for each in epoch.ranks]
    saved = {save for each in ranks for _, save in each.saves}
    loaded = {load for each in first.ranks for load in each.loads}
    # A file has one name whatever it holds, so it is a witness only where there is no other.
    witnesses = {load for load in loaded if load.by != "file"} or (set() if known else loaded)
    at_first = {
        load for each in restart.data.runs[0][0].ranks for load in each.loads
    }  # as pretrained weights
    if witnesses & saved or not witnesses - at_first:
        return False
    return (epochs_ahead(first, last) or 0) > 0 or np.isin(first.keys, last.keys).sum() < first.world_size


def _at(restart: Restart, cut: Cut) -> _Judged:
    kept = cut.lineage[: cut.index]
    if cut.step == 0 and not kept:
        verdict = between_epochs.from_the_beginning(restart, cut)
    elif cut.step == 0:
        verdict = between_epochs.after_epoch(restart, kept)
    elif _ends_epoch(restart, cut):
        verdict = between_epochs.after_epoch(restart, kept := [*kept, cut.before])
    else:
        lineage = [*kept, joined(cut.before, restart.first), *restart.rest]
        return _Judged(restart, cut, within_epoch.judge(restart, cut), lineage)
    own = (epoch for epoch in (restart.first, *restart.rest) if epoch.size)
    return _Judged(restart, cut, Joint(verdict), [*kept, *own])


def _ends_epoch(restart: Restart, cut: Cut) -> bool:
    if cut.step < cut.epoch.steps:
        return False
    full = any(amount(cut.epoch) >= amount(whole) for whole in restart.wholes_like(cut.epoch))
    left = cut.index + 1 < len(cut.lineage) or cut.step in restart.limits
    return cut.epoch.whole or full or left


def _in_hindsight(judged: _Judged, later: Sequence[_Judged]) -> Verdict:
    """A start that was killed in the epoch that it resumed is cleared by the one that ends the epoch."""
    if judged.joint.unended:
        epoch = judged.lineage[judged.cut.index]
        for each in later:
            if each.cut.epoch is epoch and each.cut.step >= judged.cut.step:
                epoch = each.lineage[min(each.cut.index, len(each.lineage) - 1)]
                if each.joint.counted:
                    what = within_epoch.resumes(judged.restart, judged.cut)
                    found = f"{each.restart.name} ends that epoch with no {unit(epoch)} lost or repeated"
                    return passed(judged.joint.verdict.requirement, f"{what}, and {found}")
    return judged.joint.verdict


def _with_redone(judged: _Judged, verdict: Verdict) -> Verdict:
    cut, name = judged.cut, judged.restart.name
    if not (judged.fits and cut.redone):
        return verdict
    redone = f"{count(cut.redone, 'batch')} {'was' if cut.redone == 1 else 'were'} redone on each rank"
    if judged.known:
        return replace(verdict, message=f"{verdict.message}; {redone}, rightly, since the checkpoint")
    if cut.index == cut.step == 0:
        why = f"{name} begins anew, and {redone}; for another job, give another --out"
    else:
        advice = _UNKNOWN + ", or run the job under loaderproof watch" * (not judged.restart.data.watched)
        why = f"{name} goes on at step {cut.step:,} of {cut.epoch.title}, and {redone}; {advice}"
    return unchecked(verdict.requirement, why)
