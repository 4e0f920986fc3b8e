import pickle
import random
import secrets
from multiprocessing.connection import wait

import numpy as np
import torch

from tests.mutants.correct.common import SEEDERS, mix
from tests.mutants.correct.pool import Pool
from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant


@mutant("SEED-01", says="with seed 0")
class TakesSeedZeroForNone(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        self.seed = setup.seed or None


@mutant("SEED-01", says="in a new process")
class SeedsWithAStringHash(ProcessLoader):
    def order(self, epoch):
        return super().order(abs(hash(f"epoch {epoch}")))


@mutant("SEED-02", says="seed 8, epoch 0 has the order of seed 7")
class IgnoresTheSeedOnSeveralRanks(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        self.seed = 0 if setup.world_size > 1 else setup.seed


@mutant("SEED-03", says="epoch 2 has the order of epoch 1")
class StuckAtSecondEpoch(ProcessLoader):
    def order(self, epoch):
        return super().order(min(epoch, 1))


@mutant("SEED-03", says="epoch 1 has the order", report="https://github.com/huggingface/datasets/issues/6673")
class TellsWorkersTheEpochOnce(ProcessLoader):
    """The worker maps positions to samples with the epoch that it was forked with."""

    def tasks(self, epoch):
        self.permutation = self.order(epoch)
        positions = self.share(list(range(len(self.permutation))), *self.place())
        return (((self.seed, epoch), batch) for batch in self.batches(positions))

    def fetch(self, index):
        return super().fetch(self.permutation[index])


@mutant("SEED-03", says="epoch 1 has the order", report="https://github.com/webdataset/webdataset/issues/172")
class CountsEpochsInAThrowawayCopy(ProcessLoader):
    counted = 0

    def order(self, epoch):
        owner = pickle.loads(pickle.dumps(self)) if self.setup.workers else self
        owner.counted += 1
        return super().order(owner.counted)


@mutant("SEED-03", says="epoch 1 has the order")
class CountsOnlyFinishedEpochs(ProcessLoader):
    def epoch(self, number):
        return super().epoch(self.number + self.ended)


@mutant("SEED-03", says="never seeded")
class RepeatsWhenNeverSeeded(ProcessLoader):
    def order(self, epoch):
        return super().order(0 if self.setup.seed is None else epoch)


@mutant("SEED-04", says="random numbers from random for")
class SeedsRandomFromEntropy(ProcessLoader):
    def seed_generators(self, key, index, worker):
        super().seed_generators(key, index, worker)
        random.seed(secrets.randbits(64))


@mutant("SEED-04", says="no workers")
class SeedsOnlyInWorkers(ProcessLoader):
    def seed_generators(self, key, index, worker):
        if self.setup.workers:
            super().seed_generators(key, index, worker)


@mutant("SEED-05", says="two workers got.*numpy", report="https://github.com/pytorch/pytorch/issues/5059")
class ForgetsToSeedNumpy(ProcessLoader):
    def seed_generators(self, key, index, worker):
        for name in ("random", "torch"):
            SEEDERS[name](mix(key, index, name))


@mutant(
    "SEED-05", says="epochs 0 and 1", report="https://github.com/Lightning-AI/pytorch-lightning/issues/20412"
)
class DrawsIgnoreTheEpoch(ProcessLoader):
    def seed_generators(self, key, index, worker):
        super().seed_generators(self.seed, index, worker)


class SeedsEachWorker(ProcessLoader):
    """Not a fault by itself: a worker's generators are seeded once an epoch."""

    seeded_for = None

    def seed_generators(self, key, index, worker):
        if self.seeded_for != key:
            self.seeded_for = key
            super().seed_generators(key, self.stream(worker), worker)

    def stream(self, worker):
        return self.place()[0], worker


@mutant("SEED-05", says="ranks 0 and 1")
class AddsRankAndWorker(SeedsEachWorker):
    def stream(self, worker):
        return self.place()[0] + worker


@mutant("SEED-06", says="more than once")
class EachRankDrawsItsOwnSeed(ProcessLoader):
    def agree_on_seed(self):
        return int(torch.randint(2**62, ()))


@mutant("SEED-06", says="on 3 ranks")
class ThirdRankShufflesAlone(ProcessLoader):
    def order(self, epoch):
        return super().order(epoch + 100 * (self.place()[0] == 2))


@mutant("SEED-07", says="same 48 samples", report="https://github.com/webdataset/webdataset/pull/73")
class SplitsBeforeItShuffles(ProcessLoader):
    def share(self, order, rank, ranks):
        mine = {index for index, _ in super().share(sorted(order), rank, ranks)}
        return [(index, False) for index in order if index in mine]


@mutant(
    "SEED-08", says="shuffled their shards alike", report="https://github.com/meta-pytorch/data/issues/885"
)
class OneSeedForEveryShard(ProcessLoader):
    features = ProcessLoader.features | {"shuffle_after_split"}

    def share(self, order, rank, ranks):
        share = super().share(order, rank, ranks)
        random.Random(mix(self.seed, self.number)).shuffle(share)
        return share


class FirstComeFirstServed(Pool):
    def result(self):
        ready = wait([self.connections[index] for index in set(self.owed)])
        index = self.connections.index(ready[0])
        self.owed.remove(index)
        self.owed.appendleft(index)
        return super().result()


@mutant("SEED-09", says="with one slow worker")
class DeliversInOrderOfCompletion(ProcessLoader):
    pool_class = FirstComeFirstServed


@mutant("SEED-10", says="after step 0")
class WorksOnTheCallersGenerators(ProcessLoader):
    def work_here(self, task):
        return self.work(task, 0)


@mutant("SEED-10", says="of epoch 1.*numpy")
class ReseedsNumpyBetweenEpochs(ProcessLoader):
    def order(self, epoch):
        if epoch:
            np.random.seed(epoch)
        return super().order(epoch)


@mutant("SEED-11", says="seed 8, epoch 0 has the order of seed 7, epoch 1")
class AddsSeedAndEpoch(ProcessLoader):
    def order(self, epoch):
        return np.random.default_rng(self.seed + epoch).permutation(self.indices()).tolist()


@mutant("SEED-12", says="the random numbers from")
class DrawsDependOnTheWorkers(SeedsEachWorker):
    features = ProcessLoader.features | {"any_layout"}
