"""A scenario that runs a program against the DataLoader2 API itself, in place of the adapter's recipe."""

import importlib
from dataclasses import dataclass, field
from typing import Any

from loaderproof._history.events import Event
from loaderproof._remote.rank import Rank
from loaderproof._scenarios.base import Scenario

EPOCHS = 2
"""How many whole epochs a program reads, where it reads more than one."""


class Seen(Event):
    name: str
    value: Any
    label: str = ""  # what a finding calls the value, if not by its name


@dataclass(frozen=True, kw_only=True)
class Exercise(Scenario):
    module: str = field(default="", metadata={"param": False})
    exercise: str = ""
    """The name of a program in `module`."""
    graph: str = "plain"
    """Which of its graphs the program builds."""
    main_prefetch: int | None = None
    worker_prefetch: int | None = None

    def play(self, rank: Rank) -> None:
        module = importlib.import_module(self.module)
        module.Context(self, rank).run(vars(module))
