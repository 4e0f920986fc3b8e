"""DataLoader2 modules with one fault in the loader, its iterator or its tools."""

import contextlib
import copy
import multiprocessing

from dataloader2 import DataLoader2, DataLoader2Iterator, MultiProcessingReadingService, graph
from dataloader2.random import SeedGenerator
from tests.mutants.altered import replaces


@replaces("DataLoader2", "API-01", says="middle of the third epoch")
class InitializesAgainInTheThirdEpoch(DataLoader2):
    epochs = 0

    def __iter__(self):
        self.epochs += 1
        if self.epochs == 3:
            self.reading_service.initialize(self.datapipe)
        return super().__iter__()


@replaces("DataLoader2", "API-01", says="second shutdown")
class FinalizesAtEveryShutdown(DataLoader2):
    def shutdown(self):
        super().shutdown()
        if self._closed and getattr(self, "was_shut", False):
            self.reading_service.finalize()
        self.was_shut = True


class EndsWhenStale(DataLoader2Iterator):
    def __next__(self):
        try:
            return super().__next__()
        except RuntimeError:
            raise StopIteration from None


@replaces("DataLoader2", "API-02", says="passed for the end of the data")
class StaleIteratorJustEnds(DataLoader2):
    def __iter__(self):
        return EndsWhenStale(self, super().__iter__().iterator_id)


@replaces("DataLoader2", "API-02", says="shutdown before any epoch was not refused")
class IgnoresAnEarlyShutdown(DataLoader2):
    used = False

    def __iter__(self):
        self.used = True
        return super().__iter__()

    def shutdown(self):
        if self.used:
            super().shutdown()


@replaces("DataLoader2", "API-03", says="under three adapters")
class AppliesAdaptersBackwards(DataLoader2):
    def __init__(self, datapipe, datapipe_adapter_fn, reading_service):
        several = isinstance(datapipe_adapter_fn, list)
        super().__init__(
            datapipe, datapipe_adapter_fn[::-1] if several else datapipe_adapter_fn, reading_service
        )


@replaces("DataLoader2", "API-03", says=r"caller's graph, the first loader's Shuffle\(False\) shows")
class AdaptsBeforeItCopies(DataLoader2):
    def __init__(self, datapipe, datapipe_adapter_fn, reading_service):
        for adapter in [datapipe_adapter_fn] if callable(datapipe_adapter_fn) else datapipe_adapter_fn or ():
            datapipe = adapter(datapipe)
        super().__init__(datapipe, None, reading_service)


@replaces("DataLoader2", "API-03", says="caller's service was initialized")
class SharesTheCallersService(DataLoader2):
    def __init__(self, datapipe, datapipe_adapter_fn, reading_service):
        super().__init__(datapipe, datapipe_adapter_fn, reading_service)
        self.reading_service = self._service = reading_service


class SwallowsAnItemAtResume(DataLoader2Iterator):
    def resume(self):
        super().resume()
        next(self._output.items, None)


@replaces("DataLoader2", "API-10", says=r"under limit\(3\), while paused")
class LosesAnItemAtEachLimit(DataLoader2):
    def __iter__(self):
        return SwallowsAnItemAtResume(self, super().__iter__().iterator_id)


class ZeroMeansNone(DataLoader2Iterator):
    def limit(self, num_batches):
        super().limit(num_batches or None)


@replaces("DataLoader2", "API-10", says=r"under limit\(0\)")
class TakesZeroForNoLimit(DataLoader2):
    def __iter__(self):
        return ZeroMeansNone(self, super().__iter__().iterator_id)


@replaces("DataLoader2", "API-10", says="after one that was left paused")
class StaysPausedInTheNextEpoch(DataLoader2):
    def __iter__(self):
        paused, iterator = self._output.paused, super().__iter__()
        if paused:
            self._pause()
        return iterator


@replaces("graph.find_dps", "API-11", says="find_dps for Mapper")
def finds_subclasses_too(pipes, dp_type):
    return [pipe for pipe in graph.list_dps(pipes) if isinstance(pipe, dp_type)]


@replaces("graph.list_dps", "API-11", says="list_dps without left")
def lists_what_feeds_an_excluded_pipe(pipes, exclude_dps=None):
    return [pipe for pipe in graph.list_dps(pipes) if pipe is not exclude_dps]


@replaces("graph.replace_dp", "API-11", says="replace_dp of a pipe .holder: tuple")
def replaces_in_attributes_only(pipes, old, new):
    listed = graph.list_dps(pipes)
    for pipe in listed:
        vars(pipe).update({name: new for name, value in vars(pipe).items() if value is old})
    return graph.traverse_dps(new if listed[0] is old else listed[0])


@replaces("random.SeedGenerator", "API-12", says="local seeds of a generator's descendants do not all differ")
class SumsTheIdsOfAChild(SeedGenerator):
    def spawn(self, worker_id, inplace=False):
        child = super().spawn(worker_id, inplace)
        child._lineage = (sum(child._lineage),)
        return child


@replaces("random.SeedGenerator", "API-12", says="shared seeds of a generator and of its descendants differ")
class RewindsTheSharedStream(SeedGenerator):
    def spawn(self, worker_id, inplace=False):
        child = super().spawn(worker_id, inplace)
        child._shared_drawn = 0
        return child


@replaces("random.dist_share_seed", "API-12", says="dist_share_seed.*rank 1")
def keeps_each_ranks_seed(seed, process_group=None):
    return seed


@replaces("DataLoader2", "API-13", says="started the service after from_state")
class ForgetsTheServiceInFromState(DataLoader2):
    @classmethod
    def from_state(cls, state, reading_service=None):
        loader = super().from_state(state, reading_service)
        loader.reading_service_state = None
        return loader


@replaces("DataLoader2", "API-14", says=r"2\*\*64 was not refused")
class WrapsLargeSeeds(DataLoader2):
    def seed(self, seed):
        super().seed(seed % 2**64)


@replaces("MultiProcessingReadingService", "API-14", says="'spoon' was not refused")
class FallsBackToFork(MultiProcessingReadingService):
    def __init__(self, num_workers=0, context=None):
        super().__init__(
            num_workers, context if context in multiprocessing.get_all_start_methods() else "fork"
        )


@replaces("DataLoader2", "API-14", says="no process group was not refused")
class RunsAloneWithoutAGroup(DataLoader2):
    def __iter__(self):
        pipe = copy.deepcopy(self.datapipe)
        with contextlib.suppress(RuntimeError):
            return super().__iter__()
        return iter(pipe)
