"""A scenario that uses the DataLoader2 API itself instead of the adapter's recipe."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from loaderproof._scenarios.base import Scenario

if TYPE_CHECKING:
    from loaderproof._harness.remote.rank import Rank

EPOCHS = 2
"""How many whole epochs an exercise reads, where it reads more than one."""


@dataclass(frozen=True, kw_only=True)
class Exercise(Scenario):
    exercise: str = ""
    """The name of a function in `inside.exercises`."""
    graph: str = "plain"
    """Which of its graphs the exercise builds."""
    main_prefetch: int | None = None
    worker_prefetch: int | None = None

    def play(self, rank: "Rank") -> None:
        from loaderproof._suite.api import perform

        perform(self, rank)
