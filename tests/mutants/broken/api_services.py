"""DataLoader2 modules with one fault in a reading service."""

from dataclasses import replace

import torch.distributed as dist
from torch.utils.data.datapipes.iter import ShardingFilter
from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

from dataloader2 import (
    DataLoader2,
    DistributedReadingService,
    InProcessReadingService,
    MultiProcessingReadingService,
    SequentialReadingService,
)
from dataloader2.datapipes.iter import ShardingRoundRobinDispatcher
from dataloader2.graph import find_dps, list_dps, replace_dp, traverse_dps
from tests.mutants.altered import replaces

WORKERS = "MultiProcessingReadingService"


class FirstCalls:
    def __init__(self, callback, calls):
        self.callback, self.calls = callback, calls

    def __call__(self, pipe, *args):
        self.calls -= 1
        return self.callback(pipe, *args) if self.calls >= 0 else pipe


@replaces(WORKERS, "API-04", says=r"worker_reset_fn\(0 of 2\) instead of")
class StopsResettingAfterTwoEpochs(MultiProcessingReadingService):
    def __init__(self, *args, worker_reset_fn, **options):
        super().__init__(*args, worker_reset_fn=FirstCalls(worker_reset_fn, 2), **options)


@replaces(WORKERS, "API-04", says=r"\(0 of 4\)")
class CountsTheWorkersOfAllRanks(MultiProcessingReadingService):
    def __init__(self, *args, worker_init_fn, **options):
        ranks = dist.get_world_size() if dist.is_initialized() else 1

        def init(pipe, info):
            return worker_init_fn(pipe, replace(info, num_workers=info.num_workers * ranks))

        super().__init__(*args, worker_init_fn=init, **options)


@replaces(WORKERS, "API-04", says="did not pass once through what worker_init_fn returned")
class DiscardsTheInitializedPipe(MultiProcessingReadingService):
    def __init__(self, *args, worker_init_fn, **options):
        super().__init__(
            *args, worker_init_fn=lambda *given: (worker_init_fn(*given), given[0])[1], **options
        )


@replaces(
    "SequentialReadingService", "API-05", says="shutdown in mid-epoch.*'c.finalize' but got 'a.finalize'"
)
class FinalizesForwards(SequentialReadingService):
    def finalize(self):
        for service in self.reading_services:
            service.finalize()


@replaces(WORKERS, "API-05", says="earlier service's iter_reset_fn")
class DropsTheEarlierResetFunction(MultiProcessingReadingService):
    def initialize_iteration(self, seed_generator, iter_reset_fn=None):
        return super().initialize_iteration(seed_generator)


def filter_for_dispatch(pipe, level):
    graph = traverse_dps(pipe)
    for marker in find_dps(graph, ShardingRoundRobinDispatcher):
        graph = replace_dp(graph, marker, marker.source_datapipe.sharding_filter(level))
    return list_dps(graph)[0]


@replaces("DataLoader2", "API-06", says="precedes the dispatch ran in 2 processes")
class ReadsTheSourceInEveryWorker(DataLoader2):
    def __init__(self, datapipe, **options):
        super().__init__(filter_for_dispatch(datapipe, SHARDING_PRIORITIES.MULTIPROCESSING), **options)


@replaces(
    "DataLoader2",
    "API-06",
    says="of the source's items, .* were surplus",
    report="https://github.com/meta-pytorch/data/issues/1033",
)
class DispatchesEverythingOnEachRank(DataLoader2):
    def __init__(self, datapipe, datapipe_adapter_fn, reading_service):
        super().__init__(datapipe, None, getattr(reading_service, "reading_services", [reading_service])[-1])


@replaces("DataLoader2", "API-07", says="ran outside the main process")
class ReplicatesAUsersPipe(DataLoader2):
    def __init__(self, datapipe, **options):
        for pipe in list_dps(traverse_dps(datapipe)):
            if type(pipe).__module__.startswith("loaderproof"):
                pipe.is_replicable = True.__bool__
        super().__init__(datapipe, **options)


@replaces("DataLoader2", "API-07", says="ran in 0 workers")
class KeepsTheWholeGraphInMain(DataLoader2):
    def __init__(self, datapipe, datapipe_adapter_fn, reading_service):
        super().__init__(datapipe, None, InProcessReadingService())


@replaces("DataLoader2", "API-08", says="bound to (ranks|workers) should leave, .* missing")
class UnbindsEveryFilter(DataLoader2):
    def __init__(self, datapipe, **options):
        for each in find_dps(traverse_dps(datapipe), ShardingFilter):
            each.sharding_group_filter = None
        super().__init__(datapipe, **options)


@replaces(WORKERS, "API-09", says="main_prefetch_cnt=12 and worker_prefetch_cnt=1 allow 23")
class GivesEachWorkerTheMainCount(MultiProcessingReadingService):
    def __init__(self, workers, context, main_prefetch_cnt, worker_prefetch_cnt):
        super().__init__(workers, context, worker_prefetch_cnt + main_prefetch_cnt, 0)


@replaces(WORKERS, "API-09", says="items were prefetched")
class TakesTheCountsForHints(MultiProcessingReadingService):
    def __init__(self, workers, context, **counts):
        super().__init__(workers, context)


@replaces(
    "DistributedReadingService",
    "API-15",
    says="of all ranks, .* were surplus",
    report="https://github.com/pytorch/pytorch/issues/84492",
)
class ReadsItsRankWhenBuilt(DistributedReadingService):
    def __init__(self):
        super().__init__()
        self.place = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)

    def _configure(self, settings):
        settings.rank, settings.world_size = self.place
