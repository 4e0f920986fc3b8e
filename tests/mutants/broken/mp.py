import os
import warnings
from dataclasses import replace

import torch.distributed as dist

from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant


@mutant("MP-01", says="more than once", report="https://github.com/huggingface/datasets/issues/3423")
class EveryWorkerReadsEverything(ProcessLoader):
    def batches(self, share):
        return [batch for batch in super().batches(share) for _ in range(max(self.setup.workers, 1))]


@mutant("MP-01", says="hung", hangs=True, report="https://github.com/meta-pytorch/data/issues/1228")
class WaitsForAWorkerWithNoShare(ProcessLoader):
    def deliver(self, results):
        yield from super().deliver(results)
        if len(self.setup.source) < self.setup.workers:
            self.pool.receive(self.setup.workers - 1)


@mutant("MP-01", says="3 workers")
class DropsTheLastRoundOfThree(ProcessLoader):
    def batches(self, share):
        batches = super().batches(share)
        return batches[: len(batches) - len(batches) % 3] if self.setup.workers == 3 else batches


@mutant("MP-02", says="under spawn in place of fork, the random numbers")
class KeepsTheSeedInAClassAttribute(ProcessLoader):
    """A forked worker inherits the attribute; a spawned one finds the default."""

    salt = 0

    def start(self, setup):
        super().start(setup)
        type(self).salt = setup.seed

    def seed_generators(self, key, index, worker):
        super().seed_generators((key, self.salt), index, worker)


@mutant("MP-02", says="on 2 ranks.*more than once")
class AsksTheProcessGroupInTheWorker(ProcessLoader):
    """A worker that was not forked has no group, and takes itself for rank 0."""

    def share(self, order, rank, ranks):
        shares = [ProcessLoader.share(self, order, each, ranks) for each in range(ranks)]
        return [([index for index, _ in column], False) for column in zip(*shares, strict=True)]

    def fetch(self, index):
        return super().fetch(index[dist.get_rank() if dist.is_initialized() else 0])


@mutant("MP-03", says="never delivered")
class EndsWithTheShortestWorker(ProcessLoader):
    def indices(self):
        kept, count = set(super().indices()), self.setup.workers
        shards = [[i for i in range(w, len(self.setup.source), count) if i in kept] for w in range(count)]
        return [index for turn in zip(*shards, strict=False) for index in turn]


@mutant("MP-04", says="the consumer's own process")
class IgnoresItsWorkers(ProcessLoader):
    def start(self, setup):
        super().start(replace(setup, workers=0))


@mutant("MP-04", says="3 workers were asked for, but 2 processes")
class UsesTwoWorkersAtMost(ProcessLoader):
    def worker_for(self, turn):
        return super().worker_for(turn) % 2


@mutant("MP-04", says="but 4 processes")
class StartsFourWorkersAlways(ProcessLoader):
    def start(self, setup):
        super().start(replace(setup, workers=4))


@mutant("MP-05", says="of 20,000 were read")
class ReadsTheWholeEpochAhead(ProcessLoader):
    def results(self, tasks):
        return iter(list(super().results(tasks)))


@mutant("MP-05", says="states at most")
class WindowGrowsAsItGoes(ProcessLoader):
    def deliver(self, results):
        for batch in super().deliver(results):
            self.window += self.taken % 50 == 0
            yield batch


@mutant("MP-06", says="held back")
class SendsInFullChunks(ProcessLoader):
    def deliver(self, results):
        chunk = []
        for batch in super().deliver(results):
            chunk.append(batch)
            if len(chunk) == 8:
                yield from chunk
                chunk = []
        yield from chunk


@mutant("MP-07", says="no warning was given")
class WarnsOfSomethingElse(EveryWorkerReadsEverything):
    features = ProcessLoader.features | {"unsharded"}

    def batches(self, share):
        warnings.warn(f"process {os.getpid()} has more workers than cores", stacklevel=1)
        return super().batches(share) if self.setup.unsharded else ProcessLoader.batches(self, share)
