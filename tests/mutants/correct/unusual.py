"""Correct loaders with one trait that a test could mistake for a fault."""

import time
from collections import deque
from dataclasses import replace

import torch.distributed as dist

from tests.mutants.correct.processes import ProcessLoader


class UndeclaredCollective(ProcessLoader):
    """Its ranks take unequal steps, and gather their states."""

    def promises(self, setup):
        return replace(super().promises(setup), tail="keep")

    def share(self, order, rank, ranks):
        return [(index, False) for index in order[rank::ranks]]

    def state(self):
        states = [None] * dist.get_world_size()
        dist.all_gather_object(states, super().state())
        return {"ranks": states}

    def load(self, states):
        super().load([states[0]["ranks"][self.place()[0]]])

    def check_ranks(self, states):
        pass


class Collective(UndeclaredCollective):
    def promises(self, setup):
        return replace(super().promises(setup), collective_state=True)


class BoundedState(ProcessLoader):
    """Its state holds a buffer that is full only after 20,000 samples."""

    def state(self):
        return {**super().state(), "buffer": "1" * min(self.taken, 20_000)}


class BoundedCache(ProcessLoader):
    """It keeps a batch of each of the last 24 epochs, so its memory levels off late."""

    def start(self, setup):
        super().start(setup)
        self.kept = deque(maxlen=24)

    def deliver(self, results):
        for batch in super().deliver(results):
            yield batch
        self.kept.append(batch)


class LargeGroups(ProcessLoader):
    """A worker gets 128 tasks in a row."""

    def worker_for(self, turn):
        return turn // 128 % self.setup.workers


class Pause(ProcessLoader):
    """It waits on a timer before its first batch."""

    def open(self, setup, states=None):
        time.sleep(3)
        return super().open(setup, states)

    def promises(self, setup):
        return replace(super().promises(setup), idle_seconds=30)


class CrashOnCtrlC(ProcessLoader):
    """Ctrl-C reaches its consumer as the death of a worker."""

    def deliver(self, results):
        try:
            yield from super().deliver(results)
        except KeyboardInterrupt:
            raise RuntimeError("a worker was interrupted") from None
