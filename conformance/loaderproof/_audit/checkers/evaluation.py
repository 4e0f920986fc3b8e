"""Loaders for validation: each sample counts exactly once, and none is trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from loaderproof._audit.checkers.datasets import difference
from loaderproof._audit.checkers.deliveries import counts
from loaderproof._audit.checkers.loss import expected_samples
from loaderproof._audit.checkers.repeats import NO_SHARDING
from loaderproof._audit.checkers.samples import Samples, droppable
from loaderproof._audit.checkers.verdict import Verdict, failed, heaviest, moot, passed, unchecked, unfinished
from loaderproof._audit.data import AuditData, Epoch
from loaderproof._checkers.counts import counted
from loaderproof._history.epochs import Keys
from loaderproof_reports._text import count

_NO_PADDING = (
    "the shards or the last batches are padded, as a DistributedSampler does; shard exactly, as with "
    "sampler=range(rank, len(dataset), world_size), or drop the copies by id before the metric"
)
_NO_DROPPING = (
    "turn drop_last off in the loader and in its sampler, and give the remainder to some of the ranks"
)
_ONE_SPLIT = (
    "make the split once, with a fixed seed that is the same on every rank and in every start, and take both "
    "loaders from it; check too that the two parts do not overlap at their bounds, or hold copies of a sample"
)
_ONLY_IN_TRAINING = ("SEED-03", "SEED-05", "SEED-08", "DATA-04", "DATA-05")


def check(samples: Samples) -> Iterator[Verdict]:
    data = samples.data
    if data.options.evaluation or data.evaluation:
        yield heaviest(_exactly_once(samples, samples.shards[epoch]) for epoch in data.epochs)
    if data.held_out:
        yield _leaks(samples)


def excused(data: AuditData, verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Validation may take unequal steps. Without --evaluation, it may also pad or be unsharded."""
    kept = []
    padded = any(verdict.failed and verdict.fix == _NO_PADDING for verdict in verdicts)
    for verdict in verdicts:
        id = verdict.requirement
        if id in _ONLY_IN_TRAINING or (padded and verdict.failed and verdict.check == "repeats"):
            continue
        if verdict.failed and id == "SHARD-03":
            verdict = moot(
                id, f"{verdict.message}; harmless in evaluation, unless each step has a collective"
            )
        elif (
            verdict.failed
            and not data.options.evaluation
            and (id == "SHARD-05" or verdict.message.startswith(NO_SHARDING))
        ):
            why = f"{verdict.message}; a fault if the metric must be exact, which --evaluation demands"
            verdict = replace(unchecked(id, why), check=verdict.check)
        kept.append(verdict)
    return kept


def _exactly_once(samples: Samples, epoch: Epoch | None) -> Verdict:
    """Gross repeats and losses are left to the checkers that find their causes."""
    id, data = "SHARD-05", samples.data
    if epoch is None or not epoch.whole:
        return unfinished(id, "no epoch was read to its end by every rank")
    expected = expected_samples(samples, epoch)
    keys, times = epoch.tally
    if data.identified or samples.comparable(epoch):
        copies = keys[times > (1 if data.identified else samples.due(keys))]
        extra = int(np.maximum(times - (1 if data.identified else samples.due(keys)), 0).sum())
    elif expected is None or (data.stride and not data.options.samples):
        return unchecked(id, samples.why_not)
    else:
        copies, extra = keys[:0], max(epoch.size - expected, 0)
    lost = 0 if expected is None else expected - (epoch.size - extra)
    if max(extra, lost) >= droppable(epoch) and lost != expected:
        return moot(id, "see the repeats and the loss")
    if extra:
        found = (
            f"{count(extra, 'sample')} of {epoch.size - extra:,} counted twice, as "
            f"padding{samples.examples(copies)} ({epoch.title})"
        )
        if data.traits.marks_padding:
            return unchecked(
                id,
                (
                    f"{found}; the loader marks it, so it is right if the loop leaves it out, as "
                    "gather_for_metrics does"
                ),
            )
        evidence = samples.picture(epoch, repeated=copies) | counts(epoch, repeated=extra, keys=copies)
        return failed(id, found, _NO_PADDING, evidence)
    if lost > 0:
        missing = np.setdiff1d(samples.known, keys) if samples.comparable(epoch) else keys[:0]
        found = (
            f"{count(lost, 'sample')} of {expected:,} never evaluated{samples.examples(missing)} "
            f"({epoch.title})"
        )
        return failed(
            id, found, _NO_DROPPING, samples.picture(epoch, lost=missing) | counts(epoch, lost=lost)
        )
    if expected is None:
        return unchecked(id, "no sample counts twice, but nothing says how many there are; pass --samples N")
    return passed(id, f"each of the {count(expected, 'sample')} counts exactly once")


def _leaks(samples: Samples) -> Verdict:
    data, id = samples.data, "DATA-02"
    trained = _distinct(data.runs[0] if data.recorded is None else data.epochs)
    held = {name: _distinct(epochs) for name, epochs in data.held_out.items()}
    leaked = {name: keys[np.isin(keys, trained)] for name, keys in held.items()}
    verdicts = []
    for name, keys in leaked.items():
        found = (
            f"{len(keys):,} of the {count(len(held[name]), 'sample')} of {name} are trained "
            f"on{samples.examples(keys)}"
        )
        whole = all(any(epoch.whole for epoch in epochs) for epochs in (data.epochs, data.held_out[name]))
        # A job may measure its fit on the training set beside its validation, or take statistics of all data.
        on_purpose = len(keys) >= 0.95 * len(trained) or (
            len(keys) == len(held[name]) and not all(map(len, leaked.values()))
        )
        if not len(keys):
            verdicts.append(_no_leak(samples, name, len(held[name]), whole))
        elif samples.contradicted([*data.epochs, *data.held_out[name]]):
            verdicts.append(
                unchecked(
                    id,
                    (
                        f"{found} by their {data.by}, but with other content; give an --id that is unique "
                        "in all the data"
                    ),
                )
            )
        elif data.recorded is not None and not _trained_first(data, name, keys):
            why = (
                "so far only after their last evaluation, which is right only if they are not evaluated again"
            )
            verdicts.append(unchecked(id, f"{found}, {why}"))
        elif data.recorded is not None and on_purpose:
            verdicts.append(
                unchecked(id, f"{found}; that is right only if it is meant to read the training set")
            )
        else:
            differing = next(filter(None, map(difference, data.epochs)), None)
            verdicts.append(
                failed(
                    id,
                    found,
                    differing[1] if differing else _ONE_SPLIT,
                    {"repeated": samples.names(keys[:200])},
                )
            )
    return heaviest(verdicts)


def _trained_first(data: AuditData, name: str, keys: Keys) -> bool:
    """Whether any was evaluated after it was trained on. A final model may train on the validation set."""
    events = [(epoch, False) for epoch in data.epochs] + [(epoch, True) for epoch in data.held_out[name]]
    trained = np.zeros(len(keys), bool)
    for epoch, evaluates in sorted(events, key=lambda event: (event[0].ranks[0].time, event[1])):
        among = np.isin(keys, epoch.tally[0])
        if evaluates and (among & trained).any():
            return True
        trained |= among & (not evaluates)
    return False


def _no_leak(samples: Samples, name: str, size: int, whole: bool) -> Verdict:
    data, id = samples.data, "DATA-02"
    if not all(map(samples.can_tell, data.epochs)) or not size:
        return unchecked(id, samples.why_not if size else f"{name} delivered no sample")
    if data.by == "index":
        own, theirs = (
            [source for each in epochs[0].ranks if each.dataset for source in each.dataset.sources]
            for epochs in (data.epochs, data.held_out[name])
        )
        one_dataset = not {s.digest for s in own}.isdisjoint(s.digest for s in theirs)
        if not (one_dataset or all(source.catalog for source in (*own, *theirs))):
            return unchecked(
                id, f"{name} reads another dataset, so its indices say nothing of this one's; give --id"
            )
    return passed(
        id,
        f"none of the {count(size, 'sample')} of {name} is trained on"
        + ("" if whole else ", as far as both were read"),
    )


def _distinct(epochs: Sequence[Epoch]) -> Keys:
    keys = np.empty(0, np.int64)
    for epoch in epochs:
        keys = counted([keys, epoch.tally[0]])[0] if len(keys) else epoch.tally[0]
    return keys
