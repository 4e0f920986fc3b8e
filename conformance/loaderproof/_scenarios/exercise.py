"""A scenario that uses the DataLoader2 API itself instead of the adapter's recipe."""

import importlib
from dataclasses import dataclass
from typing import Any

from loaderproof._history.events import Event
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario

EPOCHS = 2
"""How many whole epochs an exercise reads, where it reads more than one."""


class Seen(Event):
    what: str
    value: Any


@dataclass(frozen=True, kw_only=True)
class Exercise(Scenario):
    exercise: str = ""
    """The name of a function in `inside.exercises`."""
    graph: str = "plain"
    """Which of its graphs the exercise builds."""
    main_prefetch: int | None = None
    worker_prefetch: int | None = None

    def play(self, rank: Rank) -> None:
        importlib.import_module("loaderproof._suite.api").perform(self, rank)
