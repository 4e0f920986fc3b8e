"""Weighted sampling and mixtures: the share of each class or source, and the sequence of each source."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import NDArray

from loaderproof._audit.checkers.samples import CERTAIN, Samples, surprise
from loaderproof._audit.checkers.verdict import Verdict, failed, moot, passed, unchecked
from loaderproof._audit.data import Epoch, RecordedEpoch
from loaderproof._history.epochs import Keys
from loaderproof_reports._text import count, percent

Flags = NDArray[np.bool_]
Groups = dict[str, list[Flags]]
"""For each class or source, by its description: which of the first samples of each rank belong to it."""

_MOST_CLASSES = 32
_MOST_SAMPLES = 20_000
_MOST_RANKS = 16
_QUANTILES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98)
_FEWEST_TO_CORRELATE = 20
_FEWEST_DISTANCES = 4
_HEAD = 64
_ALL = "its samples"
_KEEP_WEIGHTS = (
    "keep the weights when the data is sharded: a DistributedSampler in the place of a weighted sampler "
    "drops them. Sample by weight on each rank with a seed of its own, cut the weights as the data is cut, "
    "and split each source over all ranks and workers"
)


def check(samples: Samples) -> Iterator[Verdict]:
    data = samples.data
    epoch = samples.shards[data.epochs[0]]
    if epoch is not None and epoch.size and data.identified:
        yield from _alike_after_the_split(samples, epoch)
    resampled = data.options.with_replacement or (data.identified and samples.duplicates > 0)
    if epoch is None or not epoch.size or (epoch.whole and not resampled):
        return
    if data.baseline is not None and (epoch.world_size > 1 or epoch.workers > 1):
        yield from _shares(samples, epoch, data.baseline, resampled)
    elif resampled and epoch.world_size > 1:
        why = data.no_baseline or "a job has no run on one rank to compare its shares with; audit a factory"
        yield unchecked("DATA-04", why)
    if data.options.with_replacement or not any(each.finite for each in epoch.ranks):
        yield from _sequences(samples, epoch)


def _classes(samples: Samples, ranks: Sequence[RecordedEpoch]) -> Groups:
    """By each field that has few values, and by what ids have in common but for their digits."""
    columns: dict[str, list[Sequence[Hashable]]] = {
        f"whose {name!r} is" if name else "that are": [
            [_value(*mark) for mark in each.marks[name]] for each in ranks
        ]
        for name in ranks[0].marks
        if all(name in each.marks for each in ranks)
    }
    texts = [[samples.data.names.text(key) for key in each.keys[:_MOST_SAMPLES].tolist()] for each in ranks]
    if all(map(all, texts)):
        columns["whose id is like"] = [
            [re.sub(r"\d+(?=\D*$)", "#", str(text)) for text in own] for own in texts
        ]
    groups: Groups = {}
    for name, values in columns.items():
        kinds = dict.fromkeys(value for own in values for value in own)
        if 1 < len(kinds) <= min(_MOST_CLASSES, sum(map(len, values)) // 8):
            groups |= {
                f"{name} {kind}": [np.array([value == kind for value in own], bool) for own in values]
                for kind in kinds
            }
    return groups


def _value(size: int, mark: int) -> str:
    """A mark of up to 8 bytes is the value itself."""
    if size <= 8 and 0 <= mark < 256**size:
        text = mark.to_bytes(size, "little").decode("latin-1")
        if text.isascii() and text.isprintable():
            return repr(text)
        if mark < 2**24:
            return str(mark)
    return f"#{mark % 2**32:08x}"


def _shares(samples: Samples, epoch: Epoch, alone: RecordedEpoch, resampled: bool) -> Iterator[Verdict]:
    from scipy.stats import fisher_exact

    ranks = [alone, *epoch.ranks]
    groups = _classes(samples, ranks)
    if resampled:
        groups |= _by_ids(samples, ranks)
    else:  # the beginning of a stream may lack a class by right
        groups = {
            name: flags for name, flags in groups.items() if all(own.any() and not own.all() for own in flags)
        }
    tables = {name: (_effective(flags[:1]), _effective(flags[1:])) for name, flags in groups.items()}
    tables = {name: table for name, table in tables.items() if min(map(sum, table))}
    if not tables:
        if resampled:
            yield unchecked(
                "DATA-04", f"no field tells classes or sources apart; give {samples.data.id_flag}"
            )
        return
    layout = f"{count(epoch.world_size, 'rank')} with {count(epoch.workers, 'worker')} each"
    chances = {
        name: float(fisher_exact(np.array(table)).pvalue) * len(tables) for name, table in tables.items()
    }
    if certain := [name for name, chance in chances.items() if chance < math.exp(-CERTAIN)]:
        shares = {name: (groups[name][0].mean(), np.concatenate(groups[name][1:]).mean()) for name in certain}
        name = max(certain, key=lambda name: (name.startswith("whose"), shares[name][0] - shares[name][1]))
        one, several = map(percent, shares[name])
        message = (
            f"the samples {name} are {one} of those on one rank, but {several} on {layout} ({epoch.title})"
        )
        yield failed("DATA-04", message, _KEEP_WEIGHTS)
        return
    blur = min(2.7 * math.sqrt(sum(1 / sum(row) for row in table)) for table in tables.values())
    limit = f"a difference of under {percent(min(blur, 1))} of the samples might not show"
    if blur > 0.4:
        yield unchecked("DATA-04", f"too few samples were read to compare shares: {limit}")
    else:
        yield passed("DATA-04", f"the shares on {layout} match those on one rank; {limit}")


def _by_ids(samples: Samples, ranks: Sequence[RecordedEpoch]) -> Groups:
    """With no label, weights still show in ranges of ids, and in the samples that one rank draws often."""
    heads = [each.keys[:_MOST_SAMPLES] for each in ranks]
    groups: Groups = {}
    if samples.data.identified and samples.data.names.are_numbers(heads[0]):
        bounds = np.unique(np.quantile(np.concatenate(heads), _QUANTILES, method="lower"))
        groups |= {f"with ids up to {bound}": [head <= bound for head in heads] for bound in bounds}
    # The half that chooses them takes no part in the test. Only draws with replacement are independent of it.
    early, late = np.array_split(heads[0], 2)
    if samples.data.traits.replacement or ranks[0].traits.replacement:
        shown = [late, *(np.array_split(head, 2)[1][len(early) :] for head in heads[1:])]
        groups["that one rank draws early"] = [np.isin(head, early) for head in shown]
    return groups


def _effective(flags: Sequence[Flags]) -> tuple[int, int]:
    """How many independent samples in and out of a class these are worth. Neighbours may be alike."""
    every = np.concatenate(flags)
    share = float(every.mean()) if len(every) else 0.0
    weight = 1.0
    if 0 < share < 1:
        changes = sum(int((own[1:] != own[:-1]).sum()) for own in flags)
        ratio = min(changes / (2 * share * (1 - share) * len(every)), 1.0)
        weight = ratio / (2 - ratio)
    return round(weight * share * len(every)), round(weight * (1 - share) * len(every))


@dataclass(frozen=True)
class _Sequence:
    """What one worker read of one source."""

    source: str
    rank: int
    who: str
    keys: Keys
    numbers: Keys | None
    """The number in each id, where those are scrambled."""
    turns: Flags
    """Which of the worker's samples are of this source."""


def _by_source(samples: Samples, epoch: Epoch) -> list[_Sequence]:
    ranks = epoch.ranks[:_MOST_RANKS]
    groups = {f"the samples {name}": flags for name, flags in _classes(samples, ranks).items()}
    groups[_ALL] = [np.ones(min(len(each.keys), _MOST_SAMPLES), bool) for each in ranks]
    found = []
    for source, flags in groups.items():
        for each, own in zip(ranks, flags, strict=True):
            workers = len(each.streams())
            turns = np.repeat(np.arange(each.steps) % workers, each.sizes)[: len(own)]
            for worker in range(workers):
                keys = each.keys[: len(own)][own & (turns == worker)]
                who = f"rank {each.rank}" + f", worker {worker}" * (workers > 1)
                found.append(
                    _Sequence(
                        source, each.rank, who, keys, _scrambled_numbers(samples, keys), own[turns == worker]
                    )
                )
    return found


def _alike_after_the_split(samples: Samples, epoch: Epoch) -> Iterator[Verdict]:
    """Shards that hold other samples, but shuffle or choose sources with copies of one generator."""
    alike: dict[tuple[str, bytes], list[_Sequence]] = defaultdict(list)
    for each in _by_source(samples, epoch):
        choices = each.turns[:_HEAD]
        if each.source == _ALL and each.numbers is not None and len(each.numbers) >= _FEWEST_TO_CORRELATE:
            alike[
                "shuffle their samples alike", np.argsort(each.numbers[:_FEWEST_TO_CORRELATE]).tobytes()
            ].append(each)
        elif _irregular(choices) and each.numbers is not None:
            alike[f"choose {each.source} at the same steps", choices.tobytes()].append(each)
    pairs = [
        (what, one, other)
        for (what, _), group in alike.items()
        for one, other in pairwise(group)
        if not np.array_equal(one.keys[:8], other.keys[:8])
    ]
    fix = "put the worker's id and the rank into the seed of every generator that is used after the split"
    for what, one, other in sorted(pairs, key=lambda pair: pair[1].rank != pair[2].rank)[:1]:
        found = f"{one.who} and {other.who} {what}, with copies of one generator ({epoch.title})"
        # Ranks may be meant to take the same source in each step.
        yield (
            failed("SEED-08", found, fix)
            if one.rank == other.rank
            else moot("SEED-08", f"{found}; unless that is meant, {fix}")
        )


def _irregular(choices: Flags) -> bool:
    """Neither by chance nor by a schedule."""
    periodic = any(
        np.array_equal(choices[period:], choices[:-period]) for period in range(1, len(choices) // 2)
    )
    return (
        not periodic
        and surprise(choices.tolist()) >= 1.5 * CERTAIN
        and int((choices[1:] != choices[:-1]).sum()) >= 10
    )


def _sequences(samples: Samples, epoch: Epoch) -> Iterator[Verdict]:
    found = _by_source(samples, epoch)
    if fault := _replayed(found) or _read_twice(samples, found) or _shared(found) or _in_step(found):
        yield failed("DATA-05", f"{fault[0]} ({epoch.title})", fault[1])
    elif any(each.numbers is not None for each in found):
        yield passed("DATA-05", "no shuffled source replays its own sequence or another's")


def _scrambled_numbers(samples: Samples, keys: Keys) -> Keys | None:
    if not samples.data.identified or len(keys) < 8:
        return None
    texts = [samples.data.names.text(key) for key in keys[: 4 * _HEAD].tolist()]
    numbers = keys[: 4 * _HEAD]
    if any(texts):
        digits = [re.findall(r"\d{1,18}", text or "") for text in texts]
        if not all(digits):
            return None
        numbers = np.array([int(own[-1]) for own in digits], np.int64)
    rising = float((np.diff(numbers) > 0).mean())
    strided = np.unique(np.diff(numbers), return_counts=True)[1].max() > len(numbers) / 2
    return numbers if 0.25 <= rising <= 0.75 and not strided else None


def _replayed(found: Sequence[_Sequence]) -> tuple[str, str] | None:
    for each in found:
        keys = each.keys
        for period in np.flatnonzero(keys == keys[0])[1:_HEAD].tolist() if each.numbers is not None else ():
            again = keys[period:]
            # A small source that is shuffled anew has fewer orders than independent draws would.
            telling = len(again) * math.lgamma(len(set(keys[:period].tolist())) + 1) / period
            if (
                4 * len(again) >= period
                and telling >= 2 * CERTAIN
                and np.array_equal(again, keys[: len(again)])
            ):
                fix = (
                    "shuffle a source anew each time that it begins again: put the lap into its seed, and "
                    "do not cycle one order"
                )
                return (
                    f"{each.who} replays {each.source} in the same shuffled order after every {period:,}",
                    fix,
                )
    return None


def _read_twice(samples: Samples, found: Sequence[_Sequence]) -> tuple[str, str] | None:
    """Samples that come twice do so in one shuffled order, as if one reader followed another at its own pace.

    A sampler that repeats each sample on purpose, to augment it in several ways, keeps a fixed distance.
    """
    for each in found:
        order = np.argsort(each.keys, kind="stable")
        same = np.diff(each.keys[order]) == 0
        pairs = np.flatnonzero(same & ~np.concatenate([[False], same[:-1]]))  # a sample's first two places
        pairs = pairs[np.argsort(order[pairs])]
        firsts, seconds = order[pairs], order[pairs + 1]
        if len(pairs) < _FEWEST_TO_CORRELATE or len(set((seconds - firsts).tolist())) < _FEWEST_DISTANCES:
            continue
        followed = float((np.diff(np.argsort(np.argsort(seconds))) == 1).mean())
        if followed >= 0.9 and _scrambled_numbers(samples, each.keys[firsts]) is not None:
            fix = (
                "either one source is listed twice in the mixture, and both readers have one seed: merge the "
                "entries and add their weights; or a source begins again, and its seed lacks the lap"
            )
            return f"{each.who} replays {len(pairs):,} of {each.source} in the same shuffled order", fix
    return None


def _shared(found: Sequence[_Sequence]) -> tuple[str, str] | None:
    """Whole streams that are alike are left to SHARD-11."""
    alike: dict[tuple[str, bytes], list[str]] = defaultdict(list)
    for each in found:
        if surprise((head := each.keys[:_FEWEST_TO_CORRELATE]).tolist()) >= 2 * CERTAIN:
            alike[each.source, head.tobytes()].append(each.who)
    pairs = {source: readers for (source, _), readers in alike.items() if len(readers) > 1}
    if not pairs or _ALL in pairs:
        return None
    source, (one, other, *_) = next(iter(pairs.items()))
    fix = (
        "split every source by rank and by worker, or seed each source's sampling with both, and not only "
        "the choice between sources"
    )
    return f"{one} and {other} read {source} in the same sequence", fix


def _in_step(found: Sequence[_Sequence]) -> tuple[str, str] | None:
    own = [each for each in found if each.who == found[0].who and each.numbers is not None]
    for one, other in combinations(own, 2):
        assert one.numbers is not None
        assert other.numbers is not None
        common = min(len(one.numbers), len(other.numbers), _HEAD)
        if common >= _FEWEST_TO_CORRELATE and not np.isin(one.keys, other.keys).any():
            places = [
                np.argsort(np.argsort(each[:common], kind="stable")) for each in (one.numbers, other.numbers)
            ]
            if np.min(np.corrcoef(np.array(places))) > 0.95:
                fix = "give each source a seed of its own, as by adding its name or number to the seed"
                return f"{one.source} come in the same shuffled order as {other.source}", fix
    return None
