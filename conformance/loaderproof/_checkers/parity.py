"""A DataLoader2's items against those of torch, or against shards that are known."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from loaderproof._checkers.finding import Findings
from loaderproof._checkers.observed import Observed, contrast
from loaderproof_reports._text import listing, were


def _beyond(items: Iterable[Any], others: Iterable[Any]) -> list[str]:
    """What `items` hold more often than `others`."""
    return list((Counter(map(repr, items)) - Counter(map(repr, others))).elements())


def difference(expected: list[Any], got: list[Any]) -> str:
    """How two collections differ, order aside; empty if they do not."""
    missing, surplus = _beyond(expected, got), _beyond(got, expected)
    parts = [f"{were(missing)} missing" if missing else "", f"{were(surplus)} surplus" if surplus else ""]
    return ", and ".join(filter(None, parts))


def same_order(seen: Observed, ours: str = "epochs", theirs: str = "torch") -> Findings:
    expected = seen.value(theirs)
    for epoch, got in enumerate(seen.value(ours)):
        if got != expected:
            message = f"the {seen.label(ours)} differ from torch's DataLoader: {contrast(expected, got)}"
            yield seen.finding(message, 0, epoch, expected=expected, got=got)


def same_shards_but_for_the_remainder(seen: Observed) -> Findings:
    promises = seen.history.promises
    bound = seen.scenario.ranks - 1 if promises.tail_bound is None else promises.tail_bound
    shards = [seen.value("torch", rank) for rank in seen.ranks]
    for epoch, got in enumerate(zip(*(seen.value("epochs", rank) for rank in seen.ranks), strict=True)):
        evidence = {"expected": shards, "got": list(got)}
        remainder = []
        for rank in seen.ranks:
            missing, surplus = _beyond(shards[rank], got[rank]), _beyond(got[rank], shards[rank])
            # A remainder only ever brings a rank towards the length of another.
            lengths = [len(shard) for shard in shards]
            may_drop = len(shards[rank]) - min(lengths) if promises.tail == "drop" else 0
            may_pad = max(lengths) - len(shards[rank]) if promises.tail == "pad" else 0
            if len(missing) > may_drop or len(surplus) > may_pad:
                message = f"of the shard that torch's DataLoader gives, {difference(shards[rank], got[rank])}"
                yield seen.finding(message, rank, epoch, **evidence)
            remainder += missing + surplus
        if len(remainder) > bound:
            message = f"the remainder is {listing(remainder)}, but {bound} were stated"
            yield seen.finding(message, 0, epoch, **evidence)


def shards_are(seen: Observed, shards: list[list[Any]], of: str) -> Findings:
    """In every epoch each rank has exactly its shard, in any order."""
    for rank, expected in enumerate(shards):
        for epoch, got in enumerate(seen.value("epochs", rank)):
            if wrong := difference(expected, got):
                yield seen.finding(f"of {of}, {wrong}", rank, epoch, expected=expected, got=got)


def together_are(seen: Observed, expected: list[Any], ours: str = "epochs") -> Findings:
    """In every epoch the ranks have exactly these items between them, and equally many."""
    for epoch, shards in enumerate(zip(*(seen.value(ours, rank) for rank in seen.ranks), strict=True)):
        if wrong := difference(expected, [item for shard in shards for item in shard]):
            yield seen.finding(f"in the {seen.label(ours)} of all ranks, {wrong}", 0, epoch, got=list(shards))
        elif len(set(map(len, shards))) > 1:
            yield seen.finding(f"the ranks got {listing(map(len, shards))} items", 0, epoch, got=list(shards))


def shuffles_as_torch_does(seen: Observed) -> Findings:
    for enable in (True, False):
        expected = [item for rank in seen.ranks for item in seen.value(f"torch_{enable}", rank)]
        yield from together_are(seen, expected, f"shuffle_{enable}")
    if seen.scenario.ranks == 1:  # which rank has which shard is another requirement's subject
        yield from same_order(seen, "shuffle_False", "torch_False")
    plain = seen.value("shuffle_False")
    if plain[0] != plain[-1]:
        yield seen.finding("with Shuffle(False), the order changes from epoch to epoch", got=plain)
    if plain[0] in seen.value("shuffle_True"):
        yield seen.finding("Shuffle(True) gives the order of Shuffle(False)", got=plain[0])
