"""Faults that lie between the fixed cases, for `--explore` to find."""

from tests.mutants.correct.processes import ProcessLoader


class LosesABatchWithSixWorkers(ProcessLoader):
    def batches(self, share):
        return super().batches(share)[: -1 if self.setup.workers == 6 else None]


class ResumesInTheEpochThatItAbandoned(ProcessLoader):
    """It saves how many epochs it has finished, in place of the epoch's number."""

    abandoned = 0

    def epoch(self, number):
        self.abandoned += number > 0 and not (self.ended or self.resuming)
        return super().epoch(number)

    def state(self):
        return {**super().state(), "epoch": self.number - self.abandoned}
