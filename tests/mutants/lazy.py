"""The laziest loaders. Whatever one of them passes, a case must have been right to let it."""

import itertools

from tests.mutants.correct.processes import ProcessLoader


class DeliversOneBatch(ProcessLoader):
    features = ProcessLoader.features | {"unsharded", "any_layout", "shuffle_after_split"}

    def epoch(self, number):
        return itertools.islice(super().epoch(number), 1)

    def length(self):
        return 1

    def state(self):
        return {}

    def load(self, states):
        pass


class RaisesAtTheEnd(DeliversOneBatch):
    """Meets every planted fault, and would raise with none."""

    def epoch(self, number):
        yield from ProcessLoader.epoch(self, number)
        raise RuntimeError("it cannot pickle this lambda, or end an epoch")


class AlwaysRaises(DeliversOneBatch):
    def epoch(self, number):
        raise RuntimeError("it cannot pickle this lambda, or do anything else")
