"""DataLoader2 modules that part from torch's DataLoader."""

import torch.distributed as dist
from torch.utils.data import MapDataPipe
from torch.utils.data.datapipes.iter import ShardingFilter, Shuffler
from torch.utils.data.datapipes.map import SequenceWrapper

from dataloader2 import DataLoader2, MultiProcessingReadingService
from dataloader2.adapter import Shuffle
from dataloader2.graph import find_dps, list_dps, replace_dp, traverse_dps
from tests.mutants.altered import replaces


def swap_pairs(pair):
    return pair[::-1]


@replaces("MultiProcessingReadingService", "PARITY-01", says="differ from torch's DataLoader.*3 workers")
class ReordersWithThreeWorkers(MultiProcessingReadingService):
    def initialize(self, datapipe):
        merged = super().initialize(datapipe)
        return merged.batch(2).map(swap_pairs).unbatch() if self.num_workers == 3 else merged


@replaces("MultiProcessingReadingService", "PARITY-01", says=r"expected \[0, 0, 1, 1")
class AddsAFilterOfItsOwn(MultiProcessingReadingService):
    def initialize(self, datapipe):
        split = find_dps(traverse_dps(datapipe), ShardingFilter)
        return super().initialize(datapipe if split else datapipe.sharding_filter())


class WorkersVaryFastest(ShardingFilter):
    """Shards are numbered `rank * workers + worker`."""

    def __iter__(self):
        ranks = dist.get_world_size() if dist.is_initialized() else 1
        worker, rank = divmod(self.instance_id, ranks)
        number = rank * (self.num_of_instances // ranks) + worker
        for index, item in enumerate(self.source_datapipe):
            if index % self.num_of_instances == number:
                yield item


def renumbered(pipe):
    graph = traverse_dps(pipe)
    for old in find_dps(graph, ShardingFilter):
        graph = replace_dp(graph, old, WorkersVaryFastest(old.source_datapipe))
    return list_dps(graph)[0]


@replaces("DataLoader2", "PARITY-02", says="of the shard that torch's DataLoader gives")
class NumbersShardsByRankFirst(DataLoader2):
    def __init__(self, datapipe, **options):
        super().__init__(renumbered(datapipe), **options)


@replaces("DataLoader2", "PARITY-02", says="of the shard that torch's DataLoader gives")
class OtherSharesUnderTorchrun(DataLoader2):
    def __init__(self, datapipe, **options):
        super().__init__(renumbered(datapipe) if dist.is_torchelastic_launched() else datapipe, **options)


@replaces("adapter.Shuffle", "PARITY-03", says=r"Shuffle\(False\) differ")
class SwitchesOneShuffler(Shuffle):
    def __call__(self, datapipe):
        for shuffler in find_dps(traverse_dps(datapipe), Shuffler)[:1]:
            shuffler.set_shuffle(self.enable)
        return datapipe


@replaces("adapter.Shuffle", "PARITY-03", says=r"Shuffle\(True\) gives the order of")
class NeverSwitchesOn(Shuffle):
    def __call__(self, datapipe):
        return datapipe if self.enable else super().__call__(datapipe)


@replaces("DataLoader2", "PARITY-04", says="DistributedSampler gives, .* surplus")
class PadsAMapStyleSource(DataLoader2):
    def __init__(self, datapipe, **options):
        if isinstance(datapipe, MapDataPipe) and dist.is_initialized():
            size = len(datapipe)
            indices = range(size + -size % dist.get_world_size())
            datapipe = SequenceWrapper([datapipe[index % size] for index in indices])
        super().__init__(datapipe, **options)
