"""Packed text. Its rows have no identity, so runs of tokens are followed and tokens are counted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from loaderproof._audit.checkers import repeats
from loaderproof._audit.checkers.deliveries import counts
from loaderproof._audit.checkers.loss import likely_fix
from loaderproof._audit.checkers.samples import Samples
from loaderproof._audit.checkers.verdict import Verdict, failed, heaviest, moot, passed, unchecked, unfinished
from loaderproof._audit.data import Epoch
from loaderproof._checkers.counts import repeats_in
from loaderproof._remote.audit.identity.tokens import WINDOW
from loaderproof_reports._text import count, percent

_FEWEST_RUNS = 50
_DEVIATIONS = 5
_MOST_COPIES = 32
_FEWEST_ROWS = 12
_MOST_WINDOWS = 3
_FEW_DUPLICATES = 0.1
"""So much of a text may be copies of its documents, which can fall on different ranks or workers."""
COUNT_SEPARATORS = "--samples must count every token that is no padding, separators too"
_UNSTABLE = (
    "the tokens differ from one reading to the next, as when they are masked at random; name a field that "
    "does not"
)
_IN_PACKING = (
    "they are lost on one rank too: look for a packer that cuts long documents short or drops what does not "
    "fit a row, or a wrong --samples"
)
_WINDOWS = (
    "long documents are cut into windows with a stride or an overlap, so their shared tokens are trained on "
    "twice; cut them with none. If that is meant, as with masked labels, pass --with-replacement"
)
_OVERLAP = (
    "either the packer reads the same tokens again (look for rows that overlap, a wrong offset or a buffer "
    "that is not emptied), or the data holds copies of its documents; if that is meant, pass "
    "--with-replacement"
)


@dataclass(frozen=True)
class _Repeated:
    """Shares of an epoch's tokens."""

    by_workers: float = 0.0
    by_ranks: float = 0.0
    in_data: float = 0.0
    doubtful: float = 0.0
    """Across workers or ranks, but so few that they may be duplicates in the data."""

    @property
    def total(self) -> float:
        return self.by_workers + self.by_ranks + self.in_data


def check(samples: Samples, counted: Sequence[Epoch]) -> Iterator[Verdict]:
    """`counted` are epochs that several starts of a job have shared, and that hold their tokens."""
    data = samples.data
    if not data.stride:
        return
    epochs = [epoch for epoch in samples.shards.values() if epoch and epoch.tokens]
    id = "SHARD-01" if data.world_size > 1 else "MP-01" if (data.traits.workers or 0) > 1 else "CORE-01"
    if data.options.with_replacement or not epochs:
        why = "--with-replacement allows repeats and loss" if epochs else "no tokens could be compared"
        yield replace((moot if epochs else unchecked)(id, why), check="repeated-tokens")
        return
    found = [(epoch, _repeated(samples, epoch)) for epoch in epochs]
    adds_up = bool(counted and data.options.samples and not data.identified)
    repeated = (_repeats(samples, id, *pair, adds_up or _adds_up(samples, pair[0])) for pair in found)
    yield replace(heaviest(repeated), check="repeated-tokens")
    lost = [_loss(samples, id, *pair) for pair in found]
    if (stated := data.options.samples) and not data.identified:
        lost += [_kept(id, stated - epoch.tokens, _measure(samples, stated)) for epoch in counted]
    yield replace(heaviest(lost), check="lost-tokens")


def remainder(epoch: Epoch) -> int:
    """Fewer tokens than this may be left at an epoch's end: in rows, in batches, and to even out steps."""
    streams, ranks = epoch.world_size * len(epoch.ranks[0].streams()), epoch.world_size
    rows = max(int(each.sizes.max(initial=1)) for each in epoch.ranks)
    row = max(_row(epoch), _step(epoch) / rows)
    # Batches that are cut by length say nothing of the last one.
    keeps_short = not epoch.uneven_batches and any((each.sizes < rows).any() for each in epoch.ranks)
    batches = ranks - 1 if keeps_short else max(streams, 2 * ranks - 1)
    return max(math.ceil(batches * _step(epoch) + streams * row), 1)


def padding(epoch: Epoch) -> int:
    """Fewer tokens than this may be added to even out the ranks."""
    return max(epoch.world_size * _step(epoch), 1)


def _adds_up(samples: Samples, epoch: Epoch) -> bool:
    stated = samples.options.samples
    return bool(stated and epoch.whole and -padding(epoch) < stated - epoch.tokens < remainder(epoch))


def _row(epoch: Epoch) -> float:
    return epoch.tokens / max(epoch.size, 1)


def _step(epoch: Epoch) -> int:
    return max((int(each.tokens.counts.max(initial=0)) for each in epoch.ranks if each.tokens), default=0)


def _repeated(samples: Samples, epoch: Epoch) -> _Repeated:
    """Real text repeats itself, so only what exceeds the repeats of one rank or one worker counts."""
    data = samples.data
    runs = epoch.as_runs(data.stride)
    # The runs that straddle two rows are not seen, so a repeated one is seen twice less often.
    seen = min(runs.size * data.stride / epoch.tokens, 1.0) * runs.size or 1.0
    padded = (
        (epoch.world_size - 1) * (_step(epoch) if data.traits.pads_batches else _row(epoch)) / data.stride
    )

    def beyond(found: float, usual: float) -> float:
        """A repeated passage gives many runs at once, which widens the scatter."""
        margin = _DEVIATIONS * math.sqrt(WINDOW * (usual + 1)) + 1.5 * padded
        return (found - usual) / seen if found - usual > margin else 0.0

    workers, ranks = len(runs.ranks[0].streams()), len(runs.ranks)
    by_workers = by_ranks = doubtful = 0.0
    keys, times = runs.tally
    # Boilerplate comes so often that it would hide the copies of other text, so rare runs are counted apart.
    for counted in (keys, keys[times <= workers * ranks]):
        streams = [[own[np.isin(own, counted)] for own in each.streams()] for each in runs.ranks]
        in_workers = sum(repeats_in(own) for rank in streams for own in rank)
        in_ranks = sum(repeats_in(np.concatenate(rank)) for rank in streams)
        in_all = sum(len(own) for rank in streams for own in rank) - len(counted)
        by_workers = max(by_workers, beyond(in_ranks - in_workers, 2 * (workers - 1) * in_workers))
        by_ranks = max(
            by_ranks, beyond(in_all - in_ranks, 2 * (ranks - 1) * (in_workers if by_workers else in_ranks))
        )
    alone = data.baseline and Epoch("", [data.baseline], 1)
    if alone and alone.tokens and alone.whole == epoch.whole:
        own = alone.as_runs(data.stride)
        excess = beyond(runs.repeats, own.repeats * runs.size / max(own.size, 1))
        if excess and epoch.whole:
            excess = max(excess, 1 - alone.tokens / epoch.tokens)
        share = by_workers / (by_workers + by_ranks) if by_workers else float(ranks == 1)
        by_workers, by_ranks = (
            (excess * share, excess * (1 - share)) if epoch.whole else (by_workers, by_ranks)
        )
    stated, in_data = data.options.samples, 0.0
    too_many = bool(stated and epoch.whole and epoch.tokens - stated > padding(epoch))
    if not alone and not too_many and by_workers + by_ranks < _FEW_DUPLICATES:
        doubtful, by_workers, by_ranks = by_workers + by_ranks, 0.0, 0.0
    if stated and too_many and not (by_workers or by_ranks):
        surplus = 1 - stated / epoch.tokens  # separators add tokens too, but repeat no run
        in_data = surplus if beyond(runs.repeats, 0) >= surplus / 4 else 0.0
    # Boilerplate comes very often, or is a small part of a text. A packer's copies are few, and all over it.
    copies = int((times[times <= _MOST_COPIES] - 1).sum())
    if (
        epoch.whole
        and 3 * copies >= runs.size >= _FEWEST_RUNS
        and 2 * (by_workers + by_ranks) * runs.size < copies
    ):
        return _Repeated(in_data=max(in_data, copies / runs.size))
    return _Repeated(by_workers, by_ranks, in_data, doubtful)


def _repeats(samples: Samples, id: str, epoch: Epoch, found: _Repeated, adds_up: bool) -> Verdict:
    """If the number of tokens `adds_up`, a few repeats are the text's own."""
    data = samples.data
    runs, amount = epoch.as_runs(data.stride), count(epoch.tokens, "token")
    if found.total:
        if found.in_data:
            id, where, fix = "CORE-01", "in the data or its packing", _OVERLAP
        elif found.by_workers:
            id, where, fix = "MP-01", "across workers", repeats.how_to_split_workers(data)
            where += " and ranks" * bool(found.by_ranks)
        else:
            where, fix = "across ranks", _across_ranks(samples, epoch, runs)
        return failed(
            id,
            f"about {percent(min(found.total, 0.99))} of {amount} are repeats {where} ({epoch.title})",
            fix,
            counts(epoch, repeated=round(min(found.total, 0.99) * epoch.tokens), unit="token"),
        )
    if share := _overlapping_rows(epoch, runs, data.stride):
        found_ = f"rows overlap: {percent(share)} of them begin with tokens that another row ends with"
        return failed("CORE-01", f"{found_} ({epoch.title})", _WINDOWS)
    if not epoch.attended:
        return unfinished(id, f"only {len(epoch.ranks)} of {epoch.world_size} ranks have recorded it")
    if runs.size < _FEWEST_RUNS:
        return unfinished(id, f"too few runs of {WINDOW} tokens were read")
    if not samples.stable_tokens:
        return unchecked(id, _UNSTABLE)
    scope = f"among {'the first ' * (not epoch.whole)}{amount}"
    if found.doubtful and not adds_up:
        some = f"about {percent(found.doubtful)} of {amount} come on several ranks or workers ({epoch.title})"
        why = "those may be duplicates in the data; to tell, pass the tokens of an epoch as --samples N"
        return unchecked(id, f"{some}, but {why}")
    times = runs.tally[1]
    if 10 * int((times[times <= _MOST_COPIES] - 1).sum()) > runs.size and not adds_up:
        found_ = (
            f"{percent(runs.repeats / runs.size)} of the runs of tokens repeat, but no more across workers "
            "or ranks than in the text"
        )
        return unchecked(id, f"{found_}; see that the data, and not the packer, repeats them")
    return passed(id, f"no runs of tokens repeat across workers or ranks {scope}")


def _overlapping_rows(epoch: Epoch, runs: Epoch, stride: int) -> float:
    """The share of rows whose edges lie within other rows, if that is far more than of their middles.

    An overlap of few tokens repeats few runs, so it does not show in their number.
    """
    keys, times = runs.tally
    places = [np.concatenate(place) for place in zip(*(e.edges for e in epoch.ranks if e.edges), strict=True)]
    found = []
    for place in places:
        own, at_edge = np.unique(place[(place % stride == 0) & np.isin(place, keys)], return_counts=True)
        everywhere = times[np.searchsorted(keys, own)]
        within = int(at_edge[(everywhere > at_edge) & (everywhere <= _MOST_WINDOWS)].sum())
        found.append((within, within / max(int(at_edge.sum()), 1)))
    if not found:
        return 0.0
    first, (_, natural), last = found
    rows, share = map(min, zip(first, last, strict=True))
    return float(share) if rows >= _FEWEST_ROWS and share > 0.1 + 3 * natural else 0.0


def _across_ranks(samples: Samples, epoch: Epoch, runs: Epoch) -> str:
    data = samples.data
    whole = data.options.samples or (
        data.baseline and data.baseline.ended and Epoch("", [data.baseline], 1).tokens
    )
    unsharded = f"every rank packs all documents: {repeats.how_to_shard(data)}"
    if whole and epoch.whole:
        return unsharded if epoch.tokens >= 0.75 * whole * epoch.world_size else repeats.ONE_SHUFFLE
    if runs.repeats >= 0.9 * runs.size * (1 - 1 / epoch.world_size):
        return unsharded
    return f"if the documents are split by rank, {repeats.ONE_SHUFFLE}; otherwise {unsharded}"


def _measure(samples: Samples, expected: int) -> str:
    source = "--samples names" if samples.options.samples else "one rank delivers"
    return f"the {count(expected, 'token')} that {source}"


def _kept(id: str, lost: int, measure: str, hint: str = "") -> Verdict:
    if lost > 0:
        return passed(
            id, f"no loss but the usual remainder: it drops {lost:,} of {measure}{hint}", notable=True
        )
    return passed(id, f"none of {measure} is lost{hint}")


def _remainder_alone(alone: Epoch) -> float:
    """Here, a DataLoader that makes the batches itself has had its `drop_last` turned off."""
    traits = alone.ranks[0].traits
    if traits.torch and traits.batch_size and not traits.own_sampler:
        return max(_row(alone), _step(alone) / traits.batch_size, 1)
    return remainder(alone)


def _loss(samples: Samples, id: str, epoch: Epoch, found: _Repeated) -> Verdict:
    data = samples.data
    alone = Epoch("", [data.baseline], 1) if data.baseline and data.baseline.ended else None
    expected = data.options.samples or (alone and alone.tokens)
    if not epoch.whole or any(each.resumed for each in epoch.ranks):
        return unfinished(id, "no epoch was read from its start to its end by every rank")
    if not expected:
        return unchecked(
            id, "nothing says how many tokens there are; to check loss, pass their number as --samples N"
        )
    repeated = found.total if data.options.samples else found.total - found.in_data
    lost = round(expected - epoch.tokens * (1 - repeated))
    measure = _measure(samples, expected)
    if repeated and epoch.tokens > 1.25 * expected:
        return moot(id, "the repeats hide what is lost")
    # The remainder of many ranks and workers would hide what a packer drops from each of its rows.
    packing = alone is not None and expected - alone.tokens >= _remainder_alone(alone)
    if lost < remainder(epoch) and 3 * lost < expected:
        if alone and packing:
            lost = expected - alone.tokens
            found_ = f"{percent(lost / expected)} of the tokens are lost: {lost:,} of {measure} (on one rank)"
            return failed(
                "CORE-01", found_, _IN_PACKING, counts(alone, lost=lost, unit="token", title="on one rank")
            )
        if data.options.samples and (expected < alone.tokens if alone else -lost >= padding(epoch)):
            return unchecked(
                id, f"more than {measure} were delivered, which would hide a loss; {COUNT_SEPARATORS}"
            )
        hint = "" if data.options.samples else "; only --samples N shows what one rank loses too"
        return _kept(id, lost, measure, hint)
    fix = likely_fix(data, epoch, 1 - lost / expected, bool(repeated))
    if alone and packing and 2 * (expected - alone.tokens) >= lost:
        id, fix = "CORE-01", _IN_PACKING
    elif not alone and not repeated:
        fix = f"look for a packer that cuts long documents short or drops what does not fit a row; or {fix}"
    return failed(
        id,
        f"{percent(lost / expected)} of the tokens are lost: {lost:,} of {measure} ({epoch.title})",
        fix,
        counts(epoch, lost=lost, unit="token"),
    )
