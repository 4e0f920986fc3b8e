"""Faults that show only in a large job."""

import os

import numpy as np

from loaderproof import Promises
from tests.mutants.correct.common import SEEDERS, mix
from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant


@mutant("CORE-01", says="of 132,101 samples, 131072, .* never delivered", first="132101")
class KeepsSeventeenBitsOfAnIndex(ProcessLoader):
    def order(self, epoch):
        return [index % 2**17 for index in super().order(epoch)]


@mutant("CORE-03", says="batches of 1024", first="70001")
class CapsTheBatchSize(ProcessLoader):
    def batches(self, share):
        return [
            batch[start : start + 512]
            for batch in super().batches(share)
            for start in range(0, len(batch), 512)
        ]


@mutant("MP-04", says="8 workers were asked for, but 4", first="workers=8")
class UsesFourWorkersAtMost(ProcessLoader):
    def worker_for(self, turn):
        return turn % min(self.setup.workers, 4)


@mutant("SHARD-01", says="on 8 ranks.*delivered more than once", first="size=401")
class ShardsWithinItsNode(ProcessLoader):
    def place(self):
        if "LOCAL_RANK" not in os.environ:
            return super().place()
        return int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])


@mutant("SHARD-04", says="the filter leaves every rank .* but the ranks delivered")
class StopsAtOnceBehindAFilter(ProcessLoader):
    def batches(self, share):
        return super().batches(share)[: 1 if self.setup.filter else None]


@mutant("SHARD-04", says="the filter leaves every rank .* but the ranks delivered", first="size=200")
class StopsAtOnceBehindAFilterIfShuffled(ProcessLoader):
    def batches(self, share):
        return super().batches(share)[: 1 if self.setup.filter and self.setup.shuffle else None]


@mutant("SEED-02", says="seed 4294967303, epoch . has the order of seed 7", first="other_seed")
class MasksTheSeed(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        self.seed = self.seed and self.seed % 2**32


@mutant("SEED-02", says="seed 9223372036854775807, epoch . has the order", first="other_seed")
class PassesTheSeedThroughAFloat(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        self.seed = self.seed and int(float(self.seed))


@mutant("SEED-03", says="epoch 16 has the order of epoch 0", first="epochs=20")
class KeepsFourBitsOfTheEpoch(ProcessLoader):
    def order(self, epoch):
        return super().order(epoch % 16)


@mutant("SEED-05", says="ranks . and . got the same random numbers", first="size=1600")
class AssumesFourWorkersForEachRank(ProcessLoader):
    def seed_generators(self, key, index, worker):
        calls = vars(self).setdefault("calls", {})
        calls[key] = calls.get(key, 0) + 1
        for name, seeder in SEEDERS.items():
            seeder(mix(key, 4 * self.setup.rank + worker, calls[key], name))


@mutant("SEED-11", says="seed 8, epoch . has the order of seed 7, epoch 1.", first="epochs=20")
class LeavesTenEpochsBetweenSeeds(ProcessLoader):
    def order(self, epoch):
        return np.random.default_rng(10 * self.seed + epoch).permutation(self.indices()).tolist()


@mutant("SEED-15", says="two in a row lie .. apart")
class ShufflesBlocksOfAHundred(ProcessLoader):
    def order(self, epoch):
        order = super().order(epoch)
        blocks = {block: at for at, block in enumerate(dict.fromkeys(index // 100 for index in order))}
        return sorted(order, key=lambda index: blocks[index // 100])


@mutant("SEED-15", says="of 132,101 samples, samples move by ... places", first="132101")
class ShufflesOnlyTheFirstPartOfLargeData(ProcessLoader):
    def order(self, epoch):
        return [index for index in super().order(epoch) if index < 2**16] + self.indices()[2**16 :]


@mutant("SEED-15", says="states a shuffle buffer of 1,000")
class HasASmallerBufferThanItStates(ProcessLoader):
    def promises(self, setup):
        return Promises(tail="pad", shuffle_buffer=1000)

    def order(self, epoch):
        return sorted(super().order(epoch), key=lambda index: index // 50)


@mutant("SEED-15", says="samples move by . places.* a shuffle buffer of 100")
class StatesASmallBufferAndDoesNotShuffle(ProcessLoader):
    def promises(self, setup):
        return Promises(tail="pad", shuffle_buffer=100)

    def order(self, epoch):
        return self.indices()


@mutant("SEED-15", says="two in a row lay only .. apart in the epoch before")
class RotatesOneShuffle(ProcessLoader):
    def order(self, epoch):
        return np.roll(super().order(0), 101 * epoch).tolist()


@mutant("SEED-05", says="got the same random numbers", first="132101,workers")
class SeedsWithSixteenBitsOfAnIndex(ProcessLoader):
    def seed_generators(self, key, index, worker):
        super().seed_generators(key, index % 2**16, worker)


@mutant("SEED-03", says="seeded once, epoch 1 has the order of epoch 0", first="132101")
class CachesTheShuffleOfLargeData(ProcessLoader):
    def order(self, epoch):
        return super().order(epoch if len(self.setup.source) < 100_000 else 0)


@mutant("SEED-07", says="got the same 25001 samples", first="100003")
class SplitsLargeDataOnlyOnce(ProcessLoader):
    def order(self, epoch):
        order = super().order(epoch)
        ranks = np.argsort(super().order(0)) // -(-len(order) // self.setup.world_size)
        return order if len(order) < 100_000 else sorted(order, key=ranks.__getitem__)


@mutant("SEED-16", says="Seed must be between")
class GivesTheSeedToNumpyAsItIs(ProcessLoader):
    def order(self, epoch):
        np.random.RandomState(self.seed)
        return super().order(epoch)


@mutant("SEED-17", says="seeds 7 and 8 gave .* the same random numbers")
class SeedsTransformsWithoutTheSeed(ProcessLoader):
    def seed_generators(self, key, index, worker):
        super().seed_generators(key[1:], index, worker)


@mutant("CKPT-01", says="after step 66000", first="66000")
class SavesSixteenBitsOfThePosition(ProcessLoader):
    def state(self):
        return {**super().state(), "taken": self.taken % 2**16 if not self.setup.batch_size else self.taken}


@mutant("CKPT-01", says="of epoch 18", first="18:6")
class SavesOneDigitOfTheEpoch(ProcessLoader):
    def state(self):
        return {**super().state(), "epoch": self.number % 10}


@mutant("CKPT-01", says="after step 123 of epoch 0, step 124 gave", first="0:123")
class KeepsFourBitsOfAnEndlessStreamsPass(ProcessLoader):
    def load(self, states):
        super().load(states)
        if self.setup.endless:
            self.taken %= 16 * len(self.share(self.indices(), *self.place()))


@mutant("ELASTIC-03", says="delivered more than once", first="0:9@")
class RefusesOnlyTheSecondResize(ProcessLoader):
    def load(self, states):
        if states[0]["resizes"]:
            raise ValueError("it was resized before")
        super().load(states)
        if self.resizes and len(self.setup.source) == 840:
            self.resizes = [(1, 0)]


@mutant("MP-07", says="delivered more than once, and no warning")
class RefusesOnlyAfterTheRepeats(ProcessLoader):
    features = ProcessLoader.features | {"unsharded"}

    def deliver(self, results):
        for made in super().deliver(results):
            yield from [made] * (self.setup.workers if self.setup.unsharded else 1)
        if self.setup.unsharded:
            raise ValueError("nothing shards the stream")
