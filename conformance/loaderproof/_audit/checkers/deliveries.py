"""How many samples each rank delivered and repeated in each epoch, for the picture on an audit's page.

A checker puts its counts into a finding's evidence, so the picture marks only what a finding states.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from loaderproof._audit.data import Epoch
from loaderproof._history.epochs import Keys

COUNTS = "counts"
"""The key in a finding's evidence. Its value is a list with an entry for each epoch."""
_MOST_RANKS = 32


def counts(
    epoch: Epoch,
    *,
    lost: int = 0,
    repeated: int = 0,
    keys: Keys | None = None,
    unit: str = "sample",
    title: str = "",
) -> dict[str, Any]:
    """`keys` are the repeated samples, where they are known."""
    ranks = [
        {
            "rank": each.rank,
            "delivered": int(each.tokens.counts.sum()) if unit == "token" and each.tokens else len(each.keys),
            "repeated": int(np.isin(each.keys, keys).sum()) if repeated and keys is not None else 0,
        }
        for each in epoch.ranks
    ]
    kept = sorted(ranks, key=lambda rank: not rank["repeated"])[:_MOST_RANKS]
    row = {"title": title or epoch.title, "unit": unit, "lost": lost, "repeated": repeated}
    return {COUNTS: [row | {"world_size": epoch.world_size, "ranks": [r for r in ranks if r in kept]}]}


def by_epoch(read: Iterable[Epoch], evidence: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A row for each epoch that was read or that a finding counts. Findings may count the same repeats."""
    rows: dict[str, dict[str, Any]] = {}
    for epoch in read:
        if epoch.title not in rows:
            (rows[epoch.title],) = counts(epoch, unit="token" if epoch.tokens else "sample")[COUNTS]
    for row in (row for each in evidence for row in each.get(COUNTS, ())):
        known = rows.get(row["title"], row)
        if known["unit"] == row["unit"]:
            more = row if row["repeated"] > known["repeated"] else known
            rows[row["title"]] = more | {"lost": max(row["lost"], known["lost"])}
        elif not (known["lost"] or known["repeated"]):
            rows[row["title"]] = row
    return list(rows.values())
