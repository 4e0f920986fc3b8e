import os
from dataclasses import replace

import torch.distributed as dist

from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant


def strided(order, rank, ranks):
    return [(index, False) for index in order[rank::ranks]]


@mutant("SHARD-01", says="more than once", report="https://github.com/pytorch/xla/issues/7904")
class OnlyMovesBatches(ProcessLoader):
    def place(self):
        return 0, 1


@mutant("SHARD-01", says="more than once", report="https://github.com/huggingface/datasets/issues/8568")
class ShardingStopsAtTheShuffle(ProcessLoader):
    def place(self):
        return (0, 1) if self.setup.shuffle else super().place()


@mutant("SHARD-01", says="more than once", report="https://github.com/meta-pytorch/data/issues/1033")
class DispatchesWithoutSplittingRanks(ProcessLoader):
    features = ProcessLoader.features | {"dispatch"}

    def place(self):
        return (0, 1) if self.setup.dispatch else super().place()


@mutant("SHARD-01", says="on 3 ranks")
class LastOfThreeRepeatsItsNeighbour(ProcessLoader):
    def share(self, order, rank, ranks):
        return super().share(order, min(rank, 1), ranks)


@mutant("SHARD-01", says="never delivered")
class CallsHalfTheDataItsTail(ProcessLoader):
    def promises(self, setup):
        return replace(super().promises(setup), tail="drop", tail_bound=len(setup.source))

    def share(self, order, rank, ranks):
        return strided(order[: len(order) // (2 * ranks) * ranks], rank, ranks)


@mutant("SHARD-02", says="8 samples divide evenly over 2 ranks, but 6 and 7 were never delivered")
class NumbersShardsRankFirst(ProcessLoader):
    def share(self, order, rank, ranks):
        count = max(self.setup.workers, 1)
        shares = [[i for p, i in enumerate(order) if p // count % ranks == each] for each in range(ranks)]
        return [(index, False) for index in shares[rank][: min(map(len, shares))]]


@mutant("SHARD-02", says="more than once")
class PadsToWholeBatches(ProcessLoader):
    def share(self, order, rank, ranks):
        missing = -len(order) % (ranks * (self.setup.batch_size or 1))
        return super().share(order + order[:missing], rank, ranks)


@mutant("SHARD-03", says="took 3 and 2 steps", report="https://github.com/huggingface/datasets/issues/6623")
class NeitherPadsNorDrops(ProcessLoader):
    def share(self, order, rank, ranks):
        return strided(order, rank, ranks)


@mutant("SHARD-03", says="steps", report="https://github.com/Lightning-AI/litData/issues/233")
class GivesWholeFilesToRanks(ProcessLoader):
    features = ProcessLoader.features | {"file_sizes"}

    def share(self, order, rank, ranks):
        if self.setup.file_sizes is None:
            return super().share(order, rank, ranks)
        file_of = [file for file, size in enumerate(self.setup.file_sizes) for _ in range(size)]
        return [(index, False) for index in order if file_of[index] % ranks == rank]


@mutant(
    "SHARD-04",
    says="hung|the ranks took",
    hangs=True,
    report="https://github.com/pytorch/pytorch/issues/85775",
)
class AgreesOnTheSeedButNotOnTheEnd(ProcessLoader):
    def start(self, setup):
        super().start(replace(setup, filter=None))
        self.keep, self.group = setup.filter, dist.new_group()

    def share(self, order, rank, ranks):
        return [pair for pair in super().share(order, rank, ranks) if self.keep(self.setup.source[pair[0]])]

    def epoch(self, number):
        dist.barrier(self.group)
        return super().epoch(number)


@mutant("SHARD-01", says="hung", hangs=True, report="https://github.com/ray-project/ray/issues/30324")
class MakesItsGroupOnSomeRanks(ProcessLoader):
    def epoch(self, number):
        if number == 0 and self.place()[0] == 0:
            dist.new_group()
        return super().epoch(number)


@mutant("SHARD-05", says="more than once", report="https://github.com/pytorch/pytorch/issues/25162")
class PadsEvaluationUnmarked(ProcessLoader):
    def padding(self):
        return 0


@mutant("SHARD-06", says="ZeroDivisionError")
class DividesByAnEmptySource(ProcessLoader):
    def share(self, order, rank, ranks):
        self.laps = ranks // len(order)
        return super().share(order, rank, ranks)


@mutant("SHARD-06", says="IndexError")
class WrapsAroundOnlyOnce(ProcessLoader):
    def share(self, order, rank, ranks):
        length = -(-len(order) // ranks)
        return [((order * 2)[position], False) for position in range(rank * length, (rank + 1) * length)]


@mutant("SHARD-07", says="more than once", report="https://github.com/pytorch/pytorch/issues/84492")
class ReadsItsRankInTheConstructor(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        self.cached = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

    def place(self):
        return self.cached


@mutant("SHARD-08", says="len is", report="https://github.com/meta-pytorch/data/issues/533")
class LengthOfAllRanks(ProcessLoader):
    def length(self):
        return len(self.batches(self.indices()))


@mutant("SHARD-08", says="len is")
class LengthIsWrongUntilIterated(ProcessLoader):
    def length(self):
        return super().length() if self.ended else len(self.batches(self.indices()))


@mutant("SHARD-09", says="under torchrun")
class SeedsFromTheLaunchersId(ProcessLoader):
    def order(self, epoch):
        return super().order(epoch + len(os.environ.get("TORCHELASTIC_RUN_ID", "")))


@mutant("SHARD-10", says="more than once|never delivered")
class LastRankFinishesTheOldEpoch(ProcessLoader):
    def epoch(self, number):
        rank, ranks = self.place()
        self.resuming = number > 0 and not self.ended and rank == ranks - 1
        return super().epoch(number)


@mutant("SHARD-11", says="same endless sequence")
class EndlessStreamForgetsTheRank(ProcessLoader):
    def place(self):
        return (0, 1) if self.setup.endless else super().place()
