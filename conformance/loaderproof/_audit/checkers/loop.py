"""What a job's loop does with a loader that is sound in itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from loaderproof._audit.checkers.order import shuffles
from loaderproof._audit.checkers.samples import Samples, shared_order
from loaderproof._audit.checkers.verdict import Verdict, failed, heaviest, unchecked
from loaderproof._audit.data import Epoch
from loaderproof._checkers.counts import repeats_in
from loaderproof_reports._text import count

_FEWEST_STEPS = 4
_FEWEST_UNTRAINED = 8
_KEEP_THE_ITERATOR = (
    "next(iter(loader)) begins a new epoch at each call. Make the iterator once, call next on it at each "
    "step, and make a new one only when it has ended"
)
_NO_CYCLE = (
    "itertools.cycle saves the batches of the first pass and never reads the loader again. Loop over it "
    "instead, as in `while True: yield from loader`, with set_epoch before each pass if it has one"
)
_GO_ON = (
    "each new iterator begins at the first sample. Keep one iterator across the epochs, or shuffle anew for "
    "each epoch, or read each epoch to its end"
)


def check(samples: Samples) -> Iterator[Verdict]:
    data = samples.data
    trained = any(each.trained_at is not None for each in data.rank_epochs)
    if data.recorded is None or data.evaluation or data.options.evaluation or not (trained or data.busiest):
        return
    found = list(_cached(samples, trained))
    if not any(each.whole for each in data.rank_epochs):
        found += filter(None, (_begun_anew(samples, run, trained) for run in data.runs))
    if found:
        yield replace(heaviest(found), check="loop")


def _cached(samples: Samples, trained: bool) -> Iterator[Verdict]:
    for epoch in samples.data.epochs:
        for each in epoch.ranks:
            if each.replayed is None or (trained and each.replayed < 2):
                continue
            found = f"the loop replays the {count(each.steps, 'batch')} of {epoch.title} from a cache"
            if shuffles(samples):
                yield failed("SEED-03", f"{found} in the same order, although the loader shuffles", _NO_CYCLE)
            elif any(each.generators.values()):
                yield failed("SEED-05", f"{found}, with the same random augmentation", _NO_CYCLE)
            return


def _begun_anew(samples: Samples, run: Sequence[Epoch], trained: bool) -> Verdict | None:
    """Of a start that leaves every iteration early."""
    if samples.data.by == "index" and samples.contradicted(run[:64]):
        return None  # the dataset ignores its index
    if all(epoch.steps == 1 for epoch in run):
        enough = len(run) >= (_FEWEST_STEPS if trained else _FEWEST_UNTRAINED)
        return _at_each_step(samples, run) if enough else None
    first, steps = run[0], run[0].steps
    alike = [
        epoch
        for epoch in run
        if shared_order(first, epoch) is not None and epoch.ranks[0].dataset == first.ranks[0].dataset
    ]
    if len(alike) < len(run) or sum(epoch.steps == steps for epoch in run) < 2 or shuffles(samples):
        return None
    if max(epoch.steps for epoch in run) > steps:
        return None
    found = f"the loop leaves each of {count(len(run), 'epoch')} after the same first {count(steps, 'batch')}"
    if (first.length or 0) > steps + 1:
        return failed("CORE-01", f"{found} of {first.length:,}, so the rest is never trained on", _GO_ON)
    if (samples.options.samples or 0) >= 2 * (first.tokens or first.size):
        return failed("CORE-01", f"{found}, so the rest is never trained on", _GO_ON)
    if first.length is None:
        return unchecked("CORE-01", f"{found}, which is right only if the data has no more; pass --samples N")
    return None


def _at_each_step(samples: Samples, run: Sequence[Epoch]) -> Verdict | None:
    batches = [epoch.ranks[0].keys for epoch in run]
    found = f"the loop makes a new iterator for each of {count(len(run), 'step')}"
    if all(np.array_equal(batches[0], batch) for batch in batches):
        return failed("CORE-01", f"{found}, and gets the same first batch each time", _KEEP_THE_ITERATOR)
    if samples.options.with_replacement:
        return None
    # A loader may go on where its last iterator stopped, and then repeats only in its next lap.
    keys = np.concatenate(batches)
    news = int(np.unique(keys, return_index=True)[1].max())
    lap = np.concatenate(batches[:length]) if (length := run[0].length) else keys[: news // 2]
    if (repeats := repeats_in(lap)) and (samples.data.identified or 10 * repeats > len(lap)):
        found += f", so {repeats:,} of the first {count(len(lap), 'sample')} repeat while others are left out"
        return failed(
            "CORE-01", found, f"{_KEEP_THE_ITERATOR}; if repeats are meant, pass --with-replacement"
        )
    if shuffles(samples):
        return unchecked(
            "CORE-01", f"{found}; if each shuffles anew, samples will repeat: {_KEEP_THE_ITERATOR}"
        )
    return None
