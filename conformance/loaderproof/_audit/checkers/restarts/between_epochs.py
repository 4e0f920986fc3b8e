"""A restart at the end of an epoch, and the epochs that follow any restart."""

from itertools import pairwise

from loaderproof._audit.checkers import continuity
from loaderproof._audit.checkers.continuity import amount, remainder, unit
from loaderproof._audit.checkers.order import shuffles
from loaderproof._audit.checkers.restarts.lineage import Cut, Lineage, epochs_ahead
from loaderproof._audit.checkers.restarts.restart import Full, Restart
from loaderproof._audit.checkers.samples import CERTAIN, shared_order
from loaderproof._audit.checkers.verdict import Verdict, failed, passed, unchecked
from loaderproof._audit.data import Epoch
from loaderproof_reports._text import count

_ID = "CKPT-02"


def from_the_beginning(restart: Restart, cut: Cut) -> Verdict:
    if (epochs_ahead(restart.first, cut.epoch) or 0) > 0:
        return failed(_ID, f"{restart.name} skips {cut.epoch.title}", "resume in the epoch that was saved")
    return _short(restart, restart.first, _ID) or passed(_ID, f"{restart.name} begins with the first epoch")


def after_epoch(restart: Restart, done: Lineage) -> Verdict:
    last, first = done[-1], restart.first
    what = f"{restart.name} resumes after the end of {last.title}"
    ahead = epochs_ahead(first, last)
    if not first.size:
        if ahead is None:
            why = "if the loop counts that as an epoch, one is skipped"
            return unchecked(_ID, f"{what} with an empty pass; {why}")
        if ahead > 0:
            lost = f"an epoch is skipped and {count(amount(last), unit(last))} are lost"
            return failed(_ID, f"{what}, but the next epoch is empty, so {lost}", continuity.SPENT_STATE)
        if not restart.rest:
            return unchecked(_ID, f"{what}, but has delivered nothing yet")
        first, ahead = restart.rest[0], epochs_ahead(restart.rest[0], last)
    replayed = _replayed(restart, first, done)
    counts = first.ranks[0].loop or first.ranks[0].label
    if ahead == 0 and (replayed is last or (counts and first.ranks[0].loop is not None)):
        found = f"{what}, but trains on that epoch again and repeats {count(amount(first), unit(first))}"
        fix = "begin with the epoch after the one that was finished, or save the number of the next epoch"
        return failed(_ID, found, fix)
    if ahead is not None and ahead > 1 and {epochs_ahead(b, a) for a, b in pairwise(done)} <= {1}:
        fix = "the number of the epoch is raised twice, when it is saved and when it is loaded"
        return failed(_ID, f"{what}, but skips {count(ahead - 1, 'epoch')}", fix)
    if replayed is not None:
        found = f"{what}, but replays the order of {replayed.title}"
        return failed("CKPT-04", found, continuity.RESTORE_EPOCH)
    return _short(restart, first, _ID) or passed(_ID, f"{what} with a new epoch")


def later_epochs(restart: Restart, lineage: Lineage) -> Verdict | None:
    done = [epoch for epoch in lineage if epoch not in restart.rest]
    joined_last = restart.data.identified and done and done[-1].ranks[0].resumed_at
    resumed = len(done[-1].tally[0]) if joined_last and not restart.changing else 0
    for epoch in restart.rest:
        if short := _short(restart, epoch, "CKPT-04", resumed):
            return short
        if (old := _replayed(restart, epoch, done)) is not None and old is not restart.first:
            found = f"{epoch.title} follows a resume, and replays the order of {old.title}"
            return failed("CKPT-04", found, continuity.RESTORE_EPOCH)
    if any(epoch.whole and restart.full(epoch) for epoch in restart.rest):
        return passed("CKPT-04", f"the later epochs of {restart.name} are whole, and replay no earlier order")
    return None


def _replayed(restart: Restart, epoch: Epoch, done: Lineage) -> Epoch | None:
    """An earlier epoch with its order, unless all epochs have one order anyway."""
    first, rest = restart.first, restart.rest
    own = rest if first.size < max(each.size for each in (*done, *rest)) else [first, *rest]
    orders = [
        shared_order(*pair)
        for run in (done, own)
        for pair in pairwise(run)
        if pair[0].size and not pair[0].ranks[0].resumed_at
    ]
    if None not in orders and (any(orders) or not shuffles(restart.samples)):
        return None
    same = (
        old
        for old in reversed(done)
        if old.world_size == epoch.world_size and (shared_order(epoch, old) or 0) >= CERTAIN
    )
    return next(same, None)


def _short(restart: Restart, epoch: Epoch, id: str, at_least: int = 0) -> Verdict | None:
    """`at_least` is the size of the resumed epoch, which shows it if all later ones are short."""
    if (full := restart.full(epoch)) is None or not epoch.whole:
        return None
    if at_least - full.size >= max(full.least, remainder(epoch)):
        full = Full(at_least, full.least)
    if (lost := full.size - amount(epoch)) < max(full.least, epoch.world_size):
        return None
    found = f"{epoch.title} follows a resume, and loses {lost:,} of its {count(full.size, unit(epoch))}"
    stale = "the position of the last epoch is applied to the next; reset it when an epoch ends"
    return failed(id, found, continuity.SKIP_ONCE if id == "CKPT-04" else stale)
