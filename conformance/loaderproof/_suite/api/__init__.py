"""Small programs against the DataLoader2 API. They record what they see, and judge nothing."""

from loaderproof._remote.rank import Rank
from loaderproof._scenarios.exercise import Exercise
from loaderproof._suite.api import graphs, iterators, parity, seeds, services, workers
from loaderproof._suite.api.trial import Trial

_EXERCISES = {
    name: getattr(module, name)
    for module in (graphs, iterators, parity, seeds, services, workers)
    for name in module.__all__
}


def perform(scenario: Exercise, rank: Rank) -> None:
    exercise, trial = _EXERCISES[scenario.exercise], Trial(scenario, rank)
    if scenario.needs_group and exercise is not parity.late_group:
        rank.join_group()
    if baseline := parity.BASELINES.get(exercise):
        baseline(trial)  # torch's own doing, which must not be charged to the loader
    with rank.calling(f"the exercise {scenario.exercise}"):
        exercise(trial)
