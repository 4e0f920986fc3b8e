"""The first step of every story about the DataLoader2 API."""

from loaderproof.adapter import Unsupported
from loaderproof.judges.observed import Observed
from loaderproof.runner.lab import Lab
from loaderproof.scenarios.exercise import Exercise


def observe(lab: Lab, exercise: Exercise) -> Observed:
    if lab.promises(exercise).dataloader2 is None:
        raise Unsupported("the adapter names no module with the DataLoader2 API")
    return Observed(lab.run(exercise))
