"""The first step of every story about the DataLoader2 API."""

from loaderproof._checkers.observed import Observed
from loaderproof._contract import Unsupported
from loaderproof._harness.controller.harness import Harness
from loaderproof._scenarios.exercise import Exercise


def observe(harness: Harness, exercise: Exercise) -> Observed:
    if harness.promises(exercise).dataloader2 is None:
        raise Unsupported("the adapter names no module with the DataLoader2 API")
    return Observed(harness.run(exercise))
