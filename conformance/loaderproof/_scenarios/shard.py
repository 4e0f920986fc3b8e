"""A loader that is built before the process group."""

from dataclasses import dataclass

from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario


@dataclass(frozen=True, kw_only=True)
class LateGroup(Scenario):
    size: int = 24
    ranks: int = 2
    epochs: int = 2
    feature: str | None = "late_group"

    def play(self, rank: Rank) -> None:
        reader = rank.open()
        rank.join_group()
        for number in range(self.epochs):
            self.consume(rank, rank.steps(reader, number))
