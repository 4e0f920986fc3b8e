"""Any one rank of a large job, in this process. It runs the real loader, but talks to no other rank."""

from collections import deque
from dataclasses import replace

from dataloader2 import DataLoader2
from dataloader2._core.graph import copy_graph
from dataloader2._core.topology import Topology
from dataloader2._executors.base import Executor
from dataloader2._executors.in_process import InProcessExecutor
from dataloader2.reading_service._base import BuiltInService


class InlineWorkers(Executor):
    """Runs each worker's copy of the graph here, since a fork for each would take minutes."""

    def __init__(self, branch, settings, report):
        shards = [settings.topology.of_worker(number, settings.workers) for number in range(settings.workers)]
        self.workers = [
            InProcessExecutor(
                copy_graph(branch.sink), replace(settings, topology=each), report, after_workers=False
            )
            for each in shards
        ]

    @property
    def as_planned(self):
        return True

    def has_ready(self, held, since):
        return False

    def start(self, epoch):
        turns = deque(worker.start(epoch) for worker in self.workers)
        turns.rotate(-epoch.steps)
        while turns:
            for item in (items := turns.popleft()):
                turns.append(items)
                yield item
                break


class AsRank(BuiltInService):
    _plannable = True

    def __init__(self, rank, world_size, workers):
        self.topology, self.workers = Topology(rank, world_size), workers

    def _configure(self, settings):
        settings.topology, settings.uneven = self.topology, "drop"
        settings.workers, settings.executor = self.workers, InlineWorkers


def loader_as(graph, rank, world_size, workers=0, state=None):
    loader = DataLoader2(graph, None, AsRank(rank, world_size, workers), include_graph=False)
    loader.seed(0) if state is None else loader.load_state_dict(state)
    return loader
