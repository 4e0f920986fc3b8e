"""A DataLoader2's items against those of torch, or against shares that are known."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from loaderproof._checkers.finding import Findings
from loaderproof._checkers.observed import Observed, contrast
from loaderproof_reports._text import count, listing, were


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
            message = f"the {ours} differ from torch's DataLoader: {contrast(expected, got)}"
            yield seen.finding(message, 0, epoch, expected=expected, got=got)


def same_shares_but_for_the_tail(seen: Observed) -> Findings:
    promises = seen.history.promises
    bound = seen.scenario.ranks - 1 if promises.tail_bound is None else promises.tail_bound
    shares = [seen.value("torch", rank) for rank in seen.ranks]
    for epoch, got in enumerate(zip(*(seen.value("epochs", rank) for rank in seen.ranks), strict=True)):
        evidence = {"expected": shares, "got": list(got)}
        tail = []
        for rank in seen.ranks:
            missing, surplus = _beyond(shares[rank], got[rank]), _beyond(got[rank], shares[rank])
            # A tail only ever brings a rank towards the length of another.
            lengths = [len(share) for share in shares]
            may_drop = len(shares[rank]) - min(lengths) if promises.tail == "drop" else 0
            may_pad = max(lengths) - len(shares[rank]) if promises.tail == "pad" else 0
            if len(missing) > may_drop or len(surplus) > may_pad:
                message = f"of the share that torch's DataLoader gives, {difference(shares[rank], got[rank])}"
                yield seen.finding(message, rank, epoch, **evidence)
            tail += missing + surplus
        if len(tail) > bound:
            message = f"the tail has {count(len(tail), 'item')} ({listing(tail)}), but {bound} were stated"
            yield seen.finding(message, 0, epoch, **evidence)


def shares_are(seen: Observed, shares: list[list[Any]], of: str) -> Findings:
    """In every epoch each rank has exactly its share, in any order."""
    for rank, expected in enumerate(shares):
        for epoch, got in enumerate(seen.value("epochs", rank)):
            if wrong := difference(expected, got):
                yield seen.finding(f"of {of}, {wrong}", rank, epoch, expected=expected, got=got)


def together_are(seen: Observed, expected: list[Any], ours: str = "epochs") -> Findings:
    """In every epoch the ranks have exactly these items between them, and equally many."""
    for epoch, shares in enumerate(zip(*(seen.value(ours, rank) for rank in seen.ranks), strict=True)):
        if wrong := difference(expected, [item for share in shares for item in share]):
            yield seen.finding(f"in the {ours} of all ranks, {wrong}", 0, epoch, got=list(shares))
        elif len(set(map(len, shares))) > 1:
            yield seen.finding(f"the ranks got {listing(map(len, shares))} items", 0, epoch, got=list(shares))


def shuffles_as_torch_does(seen: Observed) -> Findings:
    for enable in (True, False):
        expected = [item for rank in seen.ranks for item in seen.value(f"torch with shuffle={enable}", rank)]
        yield from together_are(seen, expected, f"epochs with Shuffle({enable})")
    if seen.scenario.ranks == 1:  # which rank has which share is another requirement's subject
        yield from same_order(seen, "epochs with Shuffle(False)", "torch with shuffle=False")
    plain = seen.value("epochs with Shuffle(False)")
    if plain[0] != plain[-1]:
        yield seen.finding("with Shuffle(False), the order changes from epoch to epoch", got=plain)
    if plain[0] in seen.value("epochs with Shuffle(True)"):
        yield seen.finding("Shuffle(True) gives the order of Shuffle(False)", got=plain[0])
