"""How a test names its program, and gets what the program saw."""

from collections.abc import Callable
from typing import Any

from loaderproof._checkers.observed import Observed
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import Exercise


def programs_in(module: str) -> Callable[..., list[Exercise]]:
    """Gives a function from a program's name and some numbers of workers to a scenario for each number."""

    def scenarios(name: str, *workers: int, **fields: Any) -> list[Exercise]:
        path = f"{__package__}.{module}"
        return [Exercise(module=path, exercise=name, workers=each, **fields) for each in workers or [0]]

    return scenarios


def observe(harness: Harness, exercise: Exercise) -> Observed:
    if harness.promises(exercise).dataloader2 is None:
        raise Unsupported("the adapter names no module with the DataLoader2 API")
    return Observed(harness.run(exercise))
