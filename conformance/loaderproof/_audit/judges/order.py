"""The order from one epoch to the next, and from one run to the next."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from loaderproof._audit.judges.samples import CERTAIN, Samples, droppable, same_samples, shared_order
from loaderproof._audit.judges.verdict import Verdict, failed, heaviest, passed, unfinished, unjudged
from loaderproof._audit.study import Epoch, Study
from loaderproof_reports._text import listing

_SAME = "every epoch has the same order"
_NEW = "each epoch has another order"


def judge(samples: Samples) -> Iterator[Verdict]:
    study = samples.study
    if study.recorded is not None:
        yield heaviest(_in_a_job(samples, run) for run in study.runs)
        return
    yield _between_runs(samples)
    yield _between_epochs(samples)


def needs_another_seed(study: Study) -> bool:
    """Whether only a run with another seed can show if the loader shuffles."""
    return study.seeded and _frozen(study) is not None and not _why_shuffled(Samples(study))


def needs_more_epochs(study: Study) -> bool:
    """A few samples, or a few files that are shuffled whole, may come in one order twice by chance."""
    if (surprise := _frozen(study)) is None or not _why_shuffled(Samples(study)):
        return False
    return study.traits.order != "shuffled" or surprise < CERTAIN


def _frozen(study: Study) -> float | None:
    """None unless all epochs of a run share their order."""
    pairs = [pair for run in (*study.runs, study.longer) for pair in pairwise(run)]
    surprises = [shared_order(*pair) for pair in pairs]
    if not pairs or None in surprises or study.traits.once or _maybe_endless(study):
        return None
    return surprises[0] or None


def _maybe_endless(study: Study) -> bool:
    """A job begins an endless stream only once, so it may begin alike each time."""
    return not (study.traits.own_set_epoch or any(each.finite for each in study.passes))


def _tells_order(samples: Samples, one: Epoch, other: Epoch) -> bool:
    """Whether keys that differ mean another order, and not other content."""
    if not samples.reordered(one, other):
        return False
    if samples.can_tell(one) and (samples.study.identified or samples.can_tell(other)):
        return True
    return same_samples(one, other, droppable(one))


def _between_runs(samples: Samples) -> Verdict:
    study = samples.study
    pairs = list(zip(*study.runs, strict=False)) if len(study.runs) == 2 else []
    if not pairs:
        return unjudged("SEED-01", "the second run was not made")
    surprises = [shared_order(*pair) for pair in pairs]
    if None not in surprises:
        if sum(filter(None, surprises)) < CERTAIN and study.traits.order != "sequential":
            return unjudged("SEED-01", "with so few samples, two orders may agree by chance")
        return passed("SEED-01", "a second run has the same order")
    one, other = pairs[surprises.index(None)]
    if not _tells_order(samples, one, other):
        return unjudged("SEED-01", samples.why_not)
    if not study.seeded:
        return unjudged("SEED-01", "a second run has another order, but the factory takes no seed")
    fix = (
        "derive every shuffle from the factory's seed, as in generator=torch.Generator().manual_seed(seed), "
        "and sort whatever comes from a set"
    )
    message = f"two runs with the same seed have different orders ({one.title})"
    return failed("SEED-01", message, fix, _side_by_side(samples, {"first run": one, "second run": other}))


def _between_epochs(samples: Samples) -> Verdict:
    study = samples.study
    pairs = [pair for run in (*study.runs, study.longer) for pair in pairwise(run)]
    if not pairs:
        return unjudged("SEED-03", "there was no second epoch")
    if differing := [pair for pair in pairs if shared_order(*pair) is None]:
        if not _tells_order(samples, *differing[0]):
            return unjudged("SEED-03", samples.why_not)
        return passed("SEED-03", _NEW + _dependence(study))
    if study.traits.once:
        return unjudged("SEED-03", f"{_SAME}, but an iterator cannot know which epoch it is")
    if _maybe_endless(study):
        return unjudged("SEED-03", "it begins alike each time, which is no fault if the stream is endless")
    if not (surprise := _frozen(study)):
        return unjudged("SEED-03", "there are too few samples to have two orders")
    if not (why := _why_shuffled(samples)):
        return _unshuffled(study)
    if not study.longer and (study.traits.order != "shuffled" or surprise < CERTAIN):
        return unjudged("SEED-03", "two epochs have the same order, which may be chance")
    fix = "draw a new order for each epoch, from the seed and the epoch that a set_epoch(epoch) gives"
    if study.traits.set_epoch:
        fix = f"set_epoch was called and changed nothing: {_heed_the_epoch(study)}"
    return failed("SEED-03", f"{_SAME}, although {why}", fix, _epochs(samples, pairs[0]))


def _heed_the_epoch(study: Study) -> str:
    note = ", and note that persistent workers keep their old copy of the dataset"
    return "put the epoch into the shuffle's seed" + note * (not study.traits.indexed)


def _unshuffled(study: Study) -> Verdict:
    if study.traits.order == "sequential":
        return unjudged("SEED-03", "the loader does not shuffle, which is no fault")
    return unjudged("SEED-03", f"{_SAME}, and nothing shows that it shuffles; unshuffled, that is no fault")


def _dependence(study: Study) -> str:
    if study.unset is None or not shared_order(study.runs[-1][-1], study.unset):
        return ""
    places = study.traits.set_epoch
    call = _calls(places)
    by_lightning = study.options.via == "lightning" and all(place.endswith("sampler") for place in places)
    if by_lightning or study.options.via == "accelerate":
        return f", through {call}, which {str(study.options.via).capitalize()} calls"
    return f", but only because the audit called {call}; your loop must too"


def _why_shuffled(samples: Samples) -> str:
    study, traits = samples.study, samples.study.traits
    first = study.runs[0][0]
    if traits.order == "shuffled":
        return "its sampler shuffles"
    # In a job there is no more to read, so a shuffle of a few whole files must not be taken for a frozen one.
    if traits.order == "flagged" and (study.recorded is None or _scrambled(study, first)):
        return "it is set to shuffle"
    if traits.own_set_epoch and traits.order == "unknown" and _scrambled(study, first):
        return "its ids are shuffled and it has a set_epoch"
    if study.recorded is not None:
        return ""
    for other, why in ((study.runs[-1][0], "another run"), (study.reseeded, "another seed")):
        if other is None or not samples.reordered(first, other):
            continue
        # A seed that only chooses the samples, as in a random split, shuffles nothing.
        sequential = traits.order == "sequential"
        if same_samples(first, other, first.world_size if sequential else droppable(first)):
            return f"{why} gives another"
        if not (first.whole or sequential) and samples.can_tell(first):
            return f"{why} gives another"
    return ""


def _scrambled(study: Study, epoch: Epoch) -> bool:
    keys = epoch.passes[0].keys[:1000]
    if not (study.identified and study.names.are_numbers(keys)) or len(keys) < 12:
        return False
    return 0.3 <= float((keys[1:] > keys[:-1]).mean()) <= 0.7


def _in_a_job(samples: Samples, run: Sequence[Epoch]) -> Verdict:
    """A restart may repeat an epoch by right, so only the epochs of one start are compared."""
    study = samples.study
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
        return _unshuffled(study)
    # After epochs that differ, one more pass in the last order may be a look at the training set.
    if sum(frozen) >= CERTAIN and (len(frozen) > 1 or not differing):
        return _frozen_in_a_job(samples, *compared[-1][0])
    if not differing:
        return unfinished("SEED-03", "so few samples were recorded that two orders may agree by chance")
    for (one, other), surprise in compared:
        if surprise is not None and surprise >= CERTAIN:
            found = f"{one.title} and {other.title} share their order, and others do not"
            return unjudged("SEED-03", f"{found}; if both were trained on, call set_epoch before each epoch")
    if not _tells_order(samples, *differing[0]):
        return unjudged("SEED-03", samples.why_not)
    return passed("SEED-03", _NEW)


def _frozen_in_a_job(samples: Samples, one: Epoch, other: Epoch) -> Verdict:
    fix = "draw a new order for each epoch: do not seed the shuffle alike each time"
    if places := samples.study.traits.set_epoch:
        fix = f"call {_calls(places)} before each epoch"
        if len({each.passes[0].label for each in (one, other)} - {None}) > 1:
            fix = f"set_epoch is called but changes nothing: {_heed_the_epoch(samples.study)}"
    message = f"{one.title} and {other.title} have the same order, although {_why_shuffled(samples)}"
    evidence = _epochs(samples, (one, other))
    return failed("SEED-03", message, f"{fix}; for validation, turn shuffling off", evidence)


def _calls(places: Sequence[str]) -> str:
    return listing(f"{place}.set_epoch(epoch)" for place in places)


def _began_late(epoch: Epoch) -> bool:
    return any(each.resumed and each.ended and each.steps != each.length for each in epoch.passes)


def _epochs(samples: Samples, epochs: Sequence[Epoch]) -> dict[str, object]:
    return _side_by_side(samples, {epoch.title: epoch for epoch in epochs})


def _side_by_side(samples: Samples, epochs: dict[str, Epoch]) -> dict[str, object]:
    shares = {
        f"{title}, rank {each.rank}": samples.names(each.keys[:100])
        for title, epoch in epochs.items()
        for each in epoch.passes[:4]
    }
    return {"shares": shares}
