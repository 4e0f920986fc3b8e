"""The order from one epoch to the next, and from one run to the next."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise, takewhile

import numpy as np

from loaderproof._audit.checkers.samples import CERTAIN, Samples, droppable, same_samples, shared_order
from loaderproof._audit.checkers.verdict import Verdict, failed, heaviest, moot, passed, unchecked, unfinished
from loaderproof._audit.data import AuditData, Epoch
from loaderproof_reports._text import listing

_SAME = "every epoch has the same order"
ENOUGH_EPOCHS = 20
"""With these, even two files that are shuffled whole keep their order only once in a million audits."""
_MOST_COMPARED = 20
_NEW = "each epoch has another order"


def check(samples: Samples) -> Iterator[Verdict]:
    data = samples.data
    if data.recorded is not None:
        yield heaviest(_in_a_job(samples, run) for run in data.runs)
        return
    yield _between_runs(samples)
    yield _between_epochs(samples)
    yield from _between_seeds(samples)


def shuffles(samples: Samples) -> bool:
    return bool(_why_shuffled(samples))


def needs_another_seed(data: AuditData) -> bool:
    """Whether only a run with another seed can show if the loader shuffles."""
    return data.seeded and _frozen(data) is not None and not _why_shuffled(Samples(data))


def needs_more_epochs(data: AuditData) -> bool:
    """A few samples, or a few files that are shuffled whole, may come in one order twice by chance."""
    if (surprise := _frozen(data)) is None or not _why_shuffled(Samples(data)):
        return False
    enough = sum(len(run) - 1 for run in data.further) >= ENOUGH_EPOCHS
    return not enough and (data.traits.order != "shuffled" or surprise < CERTAIN)


def _frozen(data: AuditData) -> float | None:
    """None unless all epochs of a run share their order."""
    pairs = [pair for run in (*data.runs, *data.further, data.longer) for pair in pairwise(run)]
    surprises = [shared_order(*pair) for pair in pairs]
    if not pairs or None in surprises or data.traits.once or _maybe_endless(data):
        return None
    return surprises[0] or None


def _maybe_endless(data: AuditData) -> bool:
    """A job begins an endless stream only once, so it may begin alike each time."""
    return not (data.traits.own_set_epoch or any(each.finite for each in data.rank_epochs))


def _tells_order(samples: Samples, one: Epoch, other: Epoch) -> bool:
    """Whether keys that differ mean another order, and not other content."""
    if not samples.reordered(one, other):
        return False
    if samples.stable_tokens:
        return True
    if samples.can_tell(one) and (samples.data.identified or samples.can_tell(other)):
        return True
    return same_samples(one, other, droppable(one))


def _between_runs(samples: Samples) -> Verdict:
    data = samples.data
    pairs = list(zip(*data.runs, strict=False)) if len(data.runs) == 2 else []
    if not pairs:
        return unchecked("SEED-01", "the second run was not made")
    surprises = [shared_order(*pair) for pair in pairs]
    if None not in surprises:
        if sum(filter(None, surprises)) < CERTAIN and data.traits.order != "sequential":
            return unchecked("SEED-01", "with so few samples, two orders may agree by chance")
        return passed("SEED-01", "a second run has the same order")
    one, other = pairs[surprises.index(None)]
    if not _tells_order(samples, one, other):
        return unchecked("SEED-01", samples.why_not)
    if not data.seeded:
        return unchecked("SEED-01", "a second run has another order, but the factory takes no seed")
    fix = (
        "derive every shuffle from the factory's seed, as in generator=torch.Generator().manual_seed(seed), "
        "and sort whatever comes from a set"
    )
    message = f"two runs with the same seed have different orders ({one.title})"
    return failed("SEED-01", message, fix, _side_by_side(samples, {"first run": one, "second run": other}))


def _between_epochs(samples: Samples) -> Verdict:
    data = samples.data
    pairs = [pair for run in (*data.runs, *data.further, data.longer) for pair in pairwise(run)]
    if not pairs:
        return unchecked("SEED-03", "there was no second epoch")
    if differing := [pair for pair in pairs if shared_order(*pair) is None]:
        if not _tells_order(samples, *differing[0]):
            return unchecked("SEED-03", samples.why_not)
        return _some_epochs_alike(samples) or passed(
            "SEED-03", _NEW + _dependence(data) + _same_shards(samples)
        )
    if data.traits.once:
        return unchecked("SEED-03", f"{_SAME}, but an iterator cannot know which epoch it is")
    if _maybe_endless(data):
        return unchecked("SEED-03", "it begins alike each time, which is no fault if the stream is endless")
    if not _frozen(data):
        return unchecked("SEED-03", "there are too few samples to have two orders")
    if not (why := _why_shuffled(samples)):
        return _unshuffled(data)
    if not data.longer and needs_more_epochs(data):
        return unchecked("SEED-03", "two epochs have the same order, which may be chance")
    fix = "make a new order for each epoch, from the seed and the epoch that a set_epoch(epoch) gives"
    fix += _lost_counter(data)
    if data.traits.set_epoch:
        fix = f"set_epoch was called and changed nothing: {_use_the_epoch(data)}"
    return failed("SEED-03", f"{_SAME}, although {why}", fix, _epochs(samples, pairs[0]))


def _between_seeds(samples: Samples) -> Iterator[Verdict]:
    data = samples.data
    if data.reseeded is None or not (run := data.runs[0])[1:] or not _tells_order(samples, run[0], run[1]):
        return
    if (shared_order(run[0], data.reseeded) or 0) >= CERTAIN:
        yield unchecked(
            "SEED-02",
            (
                "another seed gives the same order; if the factory's seed is meant to change it, pass it "
                "to the sampler"
            ),
        )
    else:
        yield passed("SEED-02", "another seed gives another order")


def _some_epochs_alike(samples: Samples) -> Verdict | None:
    """Two epochs that share an order under every seed, although others differ."""
    runs = samples.data.further
    for one, other in combinations(range(min(map(len, runs), default=0)), 2):
        sure = len(runs) > 1 or samples.data.traits.order == "shuffled"
        if sure and all(_one_order(run[one], run[other], run) for run in runs):
            return _order_again(samples, runs[0][one], runs[0][other], other == one + 1)
    return None


def _one_order(one: Epoch, other: Epoch, run: Sequence[Epoch]) -> bool:
    """Beyond chance. If whole files are shuffled, there are only as many orders as the files have."""
    if (shared_order(one, other) or 0) < CERTAIN:
        return False
    if (third := next((epoch for epoch in run if shared_order(one, epoch) is None), None)) is None:
        return False
    keys, neighbours = one.ranks[0].keys[:1000].tolist(), set(pairwise(third.keys[:100_000].tolist()))
    breaks = sum(
        pair not in neighbours for at, pair in enumerate(pairwise(keys), 1) if at % max(one.batch, 2)
    )
    return math.lgamma(breaks + 1) >= 2 * CERTAIN


def _order_again(samples: Samples, one: Epoch, other: Epoch, adjacent: bool) -> Verdict:
    fix = "the shuffle's seed comes round again; derive it from the number of the epoch in the whole job"
    if adjacent:
        fix = (
            "the order lags an epoch behind: it is drawn before set_epoch takes effect, as when workers "
            "prefetch from an endless sampler or set_epoch comes late. Call set_epoch before the order is "
            "drawn, or let the sampler count its own epochs"
        )
    message = f"{one.title} and {other.title} have the same order, although other epochs differ"
    return failed("SEED-03", message, fix, _epochs(samples, (one, other)))


def _same_shards(samples: Samples) -> str:
    run = [samples.without_replicas(epoch) for epoch in samples.data.runs[0][:2]]
    if (
        len(run) < 2
        or run[0].world_size < 2
        or not all(epoch.whole and epoch.size > 16 * epoch.world_size for epoch in run)
    ):
        return ""
    one, other = (epoch.ranks[0].keys for epoch in run)
    kept = len(one) < 0.75 * len(run[0].tally[0]) and np.isin(one, other).all()
    return "; each rank keeps its samples, so shuffle before the split if they are to mix" * bool(kept)


def _lost_counter(data: AuditData) -> str:
    note = (
        "; a counter or a generator that advances in a worker is lost with that worker's copy of the "
        "dataset, so set the epoch from the main process or keep the workers"
    )
    return note * bool(data.traits.workers and not data.traits.indexed)


def _use_the_epoch(data: AuditData) -> str:
    note = (
        ", and note that persistent workers keep their old copy of the dataset unless its epoch is in "
        "shared memory"
    )
    return (
        "pass the call on to any sampler or dataset within, and put the epoch into the shuffle's seed"
        + note * (not data.traits.indexed or any("dataset" in place for place in data.traits.set_epoch))
    )


def _unshuffled(data: AuditData) -> Verdict:
    if data.traits.order == "sequential":
        return moot("SEED-03", "the loader does not shuffle, which is no fault")
    return moot("SEED-03", f"{_SAME}, and nothing shows that it shuffles; unshuffled, that is no fault")


def _dependence(data: AuditData) -> str:
    if data.unset is None or not shared_order(data.runs[-1][-1], data.unset):
        return ""
    places = data.traits.set_epoch
    call = _calls(places)
    by_lightning = data.options.via == "lightning" and all(place.endswith("sampler") for place in places)
    if by_lightning or data.options.via == "accelerate":
        return f", through {call}, which {str(data.options.via).capitalize()} calls"
    return f", but only because the audit called {call}; your loop must too"


def _why_shuffled(samples: Samples) -> str:
    data, traits = samples.data, samples.data.traits
    first = data.runs[0][0]
    if traits.order == "shuffled":
        return "its sampler shuffles"
    # In a job there is no more to read, so a shuffle of a few whole files must not be taken for a frozen one.
    if traits.order == "flagged" and (data.recorded is None or _scrambled(data, first)):
        return "it is set to shuffle"
    if traits.own_set_epoch and traits.order == "unknown" and _scrambled(data, first):
        return "its ids are shuffled and it has a set_epoch"
    if data.options.with_replacement and (
        _scrambled(data, first) or (data.reseeded and shared_order(first, data.reseeded) is None)
    ):
        return "it samples at random"
    if data.recorded is not None:
        return ""
    for other, why in ((data.runs[-1][0], "another run"), (data.reseeded, "another seed")):
        if other is None or not samples.reordered(first, other):
            continue
        # A seed that only chooses the samples, as in a random split, shuffles nothing.
        sequential = traits.order == "sequential"
        if same_samples(first, other, first.world_size if sequential else droppable(first)):
            return f"{why} gives another"
        if not (first.whole or sequential) and samples.can_tell(first):
            return f"{why} gives another"
    return ""


def _scrambled(data: AuditData, epoch: Epoch) -> bool:
    keys = epoch.ranks[0].keys[:1000]
    if not (data.identified and data.names.are_numbers(keys)) or len(keys) < 12:
        return False
    return 0.3 <= float((keys[1:] > keys[:-1]).mean()) <= 0.7


def _in_a_job(samples: Samples, run: Sequence[Epoch]) -> Verdict:
    """A restart may repeat an epoch by right, so only the epochs of one start are compared."""
    data = samples.data
    # A pass that some ranks left out trains nothing. At the end, they may only not have come so far.
    last = max((at for at, epoch in enumerate(run) if epoch.attended), default=0)
    run = [epoch for at, epoch in enumerate(run) if epoch.attended or at >= last]
    pairs = [pair for pair in pairwise(run) if not any(_began_late(epoch) for epoch in pair)]
    compared = [(pair, shared_order(*pair)) for pair in pairs]
    compared = [(pair, surprise) for pair, surprise in compared if surprise != 0]
    if not compared:
        return unfinished("SEED-03", "no start of the job has recorded two epochs")
    differing = [pair for pair, surprise in compared if surprise is None]
    frozen = list(takewhile(bool, (surprise or 0.0 for _, surprise in reversed(compared))))
    if frozen and not _why_shuffled(samples):
        return _unshuffled(data)
    # After epochs that differ, one more pass in the last order may be a look at the training set.
    if sum(frozen) >= CERTAIN and (len(frozen) > 1 or not differing):
        return _frozen_in_a_job(samples, *compared[-1][0])
    if not differing:
        return unfinished("SEED-03", "so few samples were recorded that two orders may agree by chance")
    trained = [
        epoch
        for epoch in run[-_MOST_COMPARED:]
        if epoch.ranks[0].trained_at is not None and not _began_late(epoch)
    ]
    for (at, one), (to, other) in combinations(enumerate(trained), 2):
        if _one_order(one, other, trained):
            loop = one.ranks[0].loop
            if (loop is not None and loop == other.ranks[0].loop) or (other.whole and not one.whole):
                found = f"{one.title} and {other.title} share their order"
                return unchecked("SEED-03", f"{found}; that is right only if the training began anew there")
            return _order_again(samples, one, other, to == at + 1)
    for (one, other), surprise in compared:
        if surprise is not None and surprise >= CERTAIN:
            told = [
                epoch.ranks[0].loop if epoch.ranks[0].loop is not None else epoch.ranks[0].label
                for epoch in (one, other)
            ]
            if None not in told and told[0] != told[1] and _one_order(one, other, run):
                return _order_again(samples, one, other, True)
            found = f"{one.title} and {other.title} share their order, and others do not"
            return unchecked("SEED-03", f"{found}; if both were trained on, call set_epoch before each epoch")
    if not _tells_order(samples, *differing[0]):
        return unchecked("SEED-03", samples.why_not)
    return passed("SEED-03", _NEW + _same_shards(samples))


def _frozen_in_a_job(samples: Samples, one: Epoch, other: Epoch) -> Verdict:
    fix = "make a new order for each epoch: do not seed the shuffle alike each time" + _lost_counter(
        samples.data
    )
    if places := samples.data.traits.set_epoch:
        fix = f"call {_calls(places)} before each epoch"
        if len({each.ranks[0].label for each in (one, other)} - {None}) > 1:
            fix = f"set_epoch is called but changes nothing: {_use_the_epoch(samples.data)}"
    message = f"{one.title} and {other.title} have the same order, although {_why_shuffled(samples)}"
    evidence = _epochs(samples, (one, other))
    return failed("SEED-03", message, f"{fix}; for validation, turn shuffling off", evidence)


def _calls(places: Sequence[str]) -> str:
    return listing(f"{place}.set_epoch(epoch)" for place in places)


def _began_late(epoch: Epoch) -> bool:
    return any(each.resumed and each.ended and each.steps != each.length for each in epoch.ranks)


def _epochs(samples: Samples, epochs: Sequence[Epoch]) -> dict[str, object]:
    return _side_by_side(samples, {epoch.title: epoch for epoch in epochs})


def _side_by_side(samples: Samples, epochs: dict[str, Epoch]) -> dict[str, object]:
    shares = {
        f"{title}, rank {each.rank}": samples.names(each.keys[:100])
        for title, epoch in epochs.items()
        for each in epoch.ranks[:4]
    }
    return {"shares": shares}
