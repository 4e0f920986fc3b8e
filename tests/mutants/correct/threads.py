"""A correct loader: threads, a shuffle by hash, a dropped remainder, and batches collated into arrays."""

import queue
import threading
from concurrent.futures import Future

import numpy as np

from loaderproof import Adapter, Promises, Unsupported
from tests.mutants.correct.common import (
    GENERATORS,
    SEEDERS,
    generators_restored,
    mix,
    need_each_ranks_state,
    seed_of_rank_zero,
)


class ThreadLoader(Adapter):
    def promises(self, setup):
        if setup.start_method != "fork":
            raise Unsupported("threads have no start method")
        return Promises(
            features={"drop_last", "collate", "evaluation", "mesh"},
            tail="keep" if setup.evaluation else "drop",
            short_batches=1,
            worker_kind="thread",
            resume_after_end="nothing",
        )

    def open(self, setup, states=None):
        need_each_ranks_state(setup, states or ())
        return ThreadReader(setup, states[0] if states else None)


class ThreadReader:
    def __init__(self, setup, state):
        if state is not None and state["size"] != len(setup.source):
            raise ValueError("the state is of other data")
        self.setup, self.resumed = setup, state
        self.seed = state["seed"] if state else seed_of_rank_zero() if setup.seed is None else setup.seed
        self.number, self.position = (state["epoch"], state["position"]) if state else (0, 0)
        self.inboxes = [queue.SimpleQueue() for _ in range(setup.workers)]
        self.threads = [threading.Thread(target=self.serve, args=(box,), daemon=True) for box in self.inboxes]
        for thread in self.threads:
            thread.start()

    def serve(self, inbox):
        while (request := inbox.get()) is not None:
            indices, future = request
            try:
                future.set_result(self.make(indices))
            except Exception as error:
                future.set_exception(error)

    def make(self, indices):
        samples = []
        with GENERATORS, generators_restored():
            for index in indices:
                for name, seeder in SEEDERS.items():
                    seeder(mix(name, self.seed, self.number, index))
                samples.append(self.setup.transform(self.setup.source[index]))
        if self.setup.batch_size is None:
            return samples[0]
        columns = {key: [sample[key] for sample in samples] for key in samples[0]}
        return {key: np.array(each) if type(each[0]) is int else each for key, each in columns.items()}

    def plan(self, position):
        setup, order = self.setup, range(len(self.setup.source))
        if setup.shuffle:
            order = sorted(order, key=lambda index: mix(self.seed, self.number, index))
        return self.deal(order[position:])

    def deal(self, order):
        setup = self.setup
        kept = len(order) if setup.evaluation else len(order) - len(order) % setup.world_size
        share, size = order[setup.rank : kept : setup.world_size], setup.batch_size or 1
        end = len(share) - len(share) % size if setup.drop_last else len(share)
        return [share[start : start + size] for start in range(0, end, size)]

    def epoch(self, number):
        if self.resumed is None:
            self.number, self.position = number, 0
        self.resumed = None
        return self.rounds(self.plan(self.position))

    def rounds(self, plan):
        """Threads work only while the consumer waits, so that it never sees their generators."""
        width = max(self.setup.workers, 1)
        for start in range(0, len(plan), width):
            batches = plan[start : start + width]
            futures = [Future() for _ in batches]
            for inbox, batch, future in zip(self.inboxes, batches, futures, strict=False):
                inbox.put((batch, future))
            for future in futures if self.threads else ():
                future.exception()
            for batch, future in zip(batches, futures, strict=True):
                made = future.result() if self.threads else self.make(batch)
                self.position += len(batch) * self.setup.world_size
                yield made

    def length(self):
        return len(self.deal(range(len(self.setup.source))))

    def state(self):
        size, rank = len(self.setup.source), self.setup.rank
        return {
            "seed": self.seed,
            "size": size,
            "rank": rank,
            "epoch": self.number,
            "position": self.position,
        }

    def close(self):
        for inbox in self.inboxes:
            inbox.put(None)
        for thread in self.threads:
            thread.join(1)
