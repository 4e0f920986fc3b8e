import secrets

import torch.distributed as dist

from tests.mutants.correct.common import mix
from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant


def seed_of_the_group(setup):
    """What a broadcast within the data-parallel group gives: the seed of its first rank."""
    drawn = [None] * dist.get_world_size()
    dist.all_gather_object(drawn, (setup.rank, secrets.randbits(62)))
    replica = [position for position, _ in drawn[: dist.get_rank()]].count(setup.rank)
    return [seed for position, seed in drawn if position == 0][replica]


@mutant("MESH-01", says="hold data-parallel position 0 of dp2xtp2, but step 1")
class ShardsOverTheWholeWorld(ProcessLoader):
    def place(self):
        return (dist.get_rank(), dist.get_world_size()) if self.setup.mesh else super().place()


@mutant("MESH-01", says="ranks 0 and 2 hold data-parallel position 0 of pp2xdp2")
class TakesReplicasForNeighbours(ProcessLoader):
    def place(self):
        replicas = dist.get_world_size() // self.setup.world_size
        return dist.get_rank() // replicas, self.setup.world_size


@mutant("MESH-01", says="hold data-parallel position")
class AgreesOnASeedWithinItsGroup(ProcessLoader):
    def agree_on_seed(self):
        return seed_of_the_group(self.setup)


@mutant("MESH-01", says="epoch 1 has the order of epoch 0")
class DoesNotShuffleOnAMesh(ProcessLoader):
    def order(self, epoch):
        return self.indices() if self.setup.mesh else super().order(epoch)


@mutant("MESH-02", says="never delivered")
class DividesByTheWorldSize(ProcessLoader):
    def place(self):
        return self.setup.rank, dist.get_world_size()


@mutant("MESH-02", says="more than once")
class GivesEveryRankEverything(ProcessLoader):
    def place(self):
        return 0, 1


@mutant("MESH-03", says="got different random numbers from random, numpy and torch")
class SeedsByTheGlobalRank(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        self.global_rank = dist.get_rank()

    def seed_generators(self, key, index, worker):
        super().seed_generators(mix(key, self.global_rank), index, worker)


@mutant("MESH-03", says="only on a mesh")
class SeedsEveryPositionAlike(ProcessLoader):
    calls = 0

    def seed_generators(self, key, index, worker):
        self.calls += 1
        super().seed_generators(key, (worker, self.calls) if self.setup.mesh else index, worker)


@mutant("MESH-04", says="got different random numbers")
class AgreesOnlyOnTheShuffle(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        self.local_seed = secrets.randbits(62) if setup.seed is None else setup.seed

    def seed_generators(self, key, index, worker):
        super().seed_generators(mix(key, self.local_seed), index, worker)


@mutant("MESH-05", says="resumed on dp1xtp2 from a state taken on dp2 .*(never delivered|more than once)")
class ComparesWorldSizes(ProcessLoader):
    """With as many ranks as before, it sees no change."""

    def state(self):
        return super().state() | {"world": dist.get_world_size()}

    def load(self, states):
        same = {"ranks": self.setup.world_size} if states[0]["world"] == dist.get_world_size() else {}
        super().load([state | same for state in states])
