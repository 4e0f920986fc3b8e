import os

from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant


@mutant("ELASTIC-01", says="from its checkpoint .* more than once")
class SavesASeedThatOnlyThisInterpreterCanRead(ProcessLoader):
    def state(self):
        return {**super().state(), "seed": self.seed ^ hash("loader") % 2**32}

    def load(self, states):
        super().load(states)
        self.seed ^= hash("loader") % 2**32


@mutant("ELASTIC-02", says="FileExistsError", report="https://github.com/mosaicml/streaming/issues/781")
class TripsOverTheDeadJobsLock(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        self.lock = setup.workdir / f"rank-{setup.rank}.lock"
        self.lock.touch(exist_ok=False)

    def close(self):
        super().close()
        self.lock.unlink(missing_ok=True)


@mutant(
    "ELASTIC-03",
    says="3 ranks instead of 2 .* never delivered",
    report="https://github.com/NVIDIA-NeMo/Automodel/issues/533",
)
class ReusesItsOffsetUnderANewStride(ProcessLoader):
    def load(self, states):
        super().load([{**state, "ranks": self.place()[1]} for state in states])


class KnowsItsWorkers(ProcessLoader):
    def state(self):
        return {**super().state(), "workers": self.setup.workers}


@mutant(
    "ELASTIC-03",
    says="1 worker instead of 3 .* more than once",
    report="https://github.com/NVIDIA-BioNeMo/bionemo-recipes/pull/1250",
)
class DropsTheStatesOfExtraWorkers(KnowsItsWorkers):
    def load(self, states):
        super().load(states)
        if 0 < self.setup.workers < states[0]["workers"]:
            self.taken = self.taken * self.setup.workers // states[0]["workers"]


@mutant("ELASTIC-03", says="raised ValueError in next")
class RefusesOnlyAfterABatch(KnowsItsWorkers):
    fits = True

    def load(self, states):
        super().load(states)
        self.fits = states[0]["workers"] == self.setup.workers

    def deliver(self, results):
        for made in super().deliver(results):
            yield made
            if not self.fits:
                raise ValueError("the state is of other workers")


@mutant("ELASTIC-04", says="raised ValueError in open")
class RefusesOtherWorkers(KnowsItsWorkers):
    def load(self, states):
        if states[0]["workers"] != self.setup.workers:
            raise ValueError("the state is of other workers")
        super().load(states)


@mutant("ELASTIC-04", says="0 workers instead of 2 .* never delivered")
class CountsInWholeRoundsWithoutWorkers(KnowsItsWorkers):
    def load(self, states):
        super().load(states)
        if states[0]["workers"] and not self.setup.workers:
            self.taken += -self.taken % (states[0]["workers"] * (self.setup.batch_size or 1))


@mutant("ELASTIC-05", says="1 more time with 1 rank instead of 3, .* more than once")
class RemembersOneResize(ProcessLoader):
    def load(self, states):
        super().load(states)
        self.resizes = self.resizes[-1:]


@mutant("ELASTIC-05", says="never delivered .* epoch 2")
class SkipsWhatItHadSeenInLaterEpochsToo(ProcessLoader):
    def epoch(self, number):
        resizes = self.resizes
        batches = super().epoch(number)
        self.resizes = resizes
        return batches


@mutant("ELASTIC-06", says="after a node joined, .* never delivered")
class CountsTheRanksOfItsOwnNode(ProcessLoader):
    def load(self, states):
        if states[0]["ranks"] == int(os.environ.get("LOCAL_WORLD_SIZE", "1")):
            states = [{**state, "ranks": self.place()[1]} for state in states]
        super().load(states)


@mutant("ELASTIC-07", says="step 1 of epoch 0 holds")
class GivesEachRankARunOfItsOwn(ProcessLoader):
    features = ProcessLoader.features | {"any_layout"}


@mutant("ELASTIC-07", says="of epoch 1 holds .* on 3 ranks")
class ReshufflesOtherwiseOnThreeRanks(ProcessLoader):
    features = ProcessLoader.features | {"any_layout"}

    def order(self, epoch):
        return super().order(epoch * (1 + (self.place()[1] == 3)))

    def share(self, order, rank, ranks):
        return [(index, False) for index in order[rank : len(order) - len(order) % ranks : ranks]]
