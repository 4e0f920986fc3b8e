"""A correct loader: worker processes on request, contiguous shards, padding, and lists for batches."""

import itertools
from dataclasses import replace

import numpy as np
import torch.distributed as dist

from loaderproof import Adapter, Promises
from tests.mutants.correct.common import (
    GENERATORS,
    SEEDERS,
    generators_restored,
    mix,
    need_each_ranks_state,
    reseed,
    seed_of_rank_zero,
)
from tests.mutants.correct.pool import Pool


class ProcessLoader(Adapter):
    """Its own adapter and reader. Each step is a method, so that a mutant can break one."""

    pool_class = Pool
    features = frozenset({"filter", "drop_last", "collate", "evaluation", "timeout", "late_group", "endless"})
    features |= {"stream", "cache", "source_epoch", "set_epoch", "peek", "mesh"}
    window = 2

    def promises(self, setup):
        ahead = self.window * setup.workers * (setup.batch_size or 1)
        return Promises(features=self.features, tail="pad", short_batches=1, read_ahead=ahead)

    def open(self, setup, states=None):
        loader = type(self)()
        loader.start(setup)
        if states is not None:
            loader.load(states)
            loader.loaded = states
        return loader

    def start(self, setup):
        self.setup, self.seed, self.pool = setup, setup.seed, None
        self.number, self.taken, self.ended, self.padded = 0, 0, False, 0
        self.resizes = []  # (ranks, samples taken on each) of the earlier parts of this epoch
        self.resuming = False
        self.loaded, self.cached = None, None
        if setup.stream:
            self.setup = replace(setup, source=self.read_stream(setup.source))

    def __getstate__(self):
        return {**vars(self), "pool": None}

    # Which samples, in which order

    def place(self):
        if self.setup.world_size is None:
            return dist.get_rank(), dist.get_world_size()
        return self.setup.rank, self.setup.world_size

    def agree_on_seed(self):
        return seed_of_rank_zero()

    def read_stream(self, stream):
        samples = sorted(stream, key=lambda sample: sample["id"])
        if dist.is_initialized():
            ids = [None] * dist.get_world_size()
            dist.all_gather_object(ids, [sample["id"] for sample in samples])
            if any(each != ids[0] for each in ids):
                raise ValueError("the ranks' streams hold different samples")
        return samples

    def indices(self):
        keep, source = self.setup.filter, self.setup.source
        return [index for index in range(len(source)) if keep is None or keep(source[index])]

    def order(self, epoch):
        if not self.setup.shuffle:
            return self.indices()
        return np.random.default_rng([self.seed, epoch]).permutation(self.indices()).tolist()

    def unseen(self, order):
        for ranks, taken in self.resizes:
            length = -(-len(order) // ranks)
            order = [index for position, index in enumerate(order) if position % length >= taken]
        return order

    def share(self, order, rank, ranks):
        """Pairs of an index and whether it is padding."""
        length = -(-len(order) // ranks)
        positions = range(rank * length, (rank + 1) * length)
        return [(order[position % len(order)], position >= len(order)) for position in positions]

    def batches(self, share):
        size = self.setup.batch_size or 1
        batches = [share[start : start + size] for start in range(0, len(share), size)]
        return [batch for batch in batches if len(batch) == size or not self.setup.drop_last]

    def tasks(self, epoch):
        """Pairs of what seeds the random numbers and a batch of the shard."""
        skip = self.taken
        for lap in itertools.count() if self.setup.endless else [0]:
            share = self.share(self.unseen(self.order(epoch + 1000 * lap)), *self.place())
            for batch in self.batches(share[skip:]):
                yield (self.seed, epoch, lap), batch
            skip = max(skip - len(share), 0)

    # Making a batch, in a worker or here

    def seed_generators(self, key, index, worker):
        for name, seeder in SEEDERS.items():
            seeder(mix(key, index, name))

    def seed_transform(self, key, index):
        for value in getattr(self.setup.transform, "__dict__", {}).values():
            reseed(value, mix(key, index))

    def tell_source(self, epoch):
        self.setup.source.set_epoch(epoch)

    def fetch(self, index):
        try:
            return self.setup.transform(self.setup.source[index])
        except StopIteration as error:
            raise RuntimeError("the transform raised StopIteration") from error

    def work(self, task, worker):
        key, batch = task
        samples = []
        if self.setup.source_epoch:
            self.tell_source(key[1])
        for index, _ in batch:
            self.seed_generators(key, index, worker)
            self.seed_transform(key, index)
            samples.append(self.fetch(index))
        if self.setup.batch_size is None:
            return samples[0]
        return {key: [each[key] for each in samples] for key in samples[0]} if self.setup.collate else samples

    def work_here(self, task):
        with GENERATORS, generators_restored():
            return self.work(task, 0)

    def results(self, tasks):
        if not self.setup.workers:
            yield from ((task, self.work_here(task)) for task in tasks)
            return
        self.pool = self.pool or self.pool_class(self.work, self.setup)
        self.pool.drain()
        pending = []
        for turn, task in enumerate(tasks):
            self.pool.submit(self.worker_for(turn), task)
            pending.append(task)
            if len(pending) >= self.window * self.setup.workers:
                yield pending.pop(0), self.pool.result()
        for task in pending:
            yield task, self.pool.result()

    def through_cache(self, results):
        if self.cached is not None:
            yield from self.cached
            return
        kept = []
        for result in results:
            kept.append(result)
            yield result
        self.cached = kept

    def worker_for(self, turn):
        return turn % self.setup.workers

    # The reader

    def epoch(self, number):
        if self.seed is None:
            self.seed = self.agree_on_seed()
        if self.setup.peek:
            self.undo_peek(number)
        if self.setup.set_epoch:
            self.set_epoch(number)
        if not self.resuming:
            self.number, self.taken, self.resizes = number, 0, []
        self.resuming = self.ended = False
        results = self.results(self.tasks(self.number))
        return self.deliver(self.through_cache(results) if self.setup.cache else results)

    def undo_peek(self, number):
        if self.loaded is not None and number == self.number:
            self.load(self.loaded)

    def set_epoch(self, number):
        self.resuming &= number == self.number

    def deliver(self, results):
        for (_, batch), made in results:
            self.taken += len(batch)
            self.padded = sum(padding for _, padding in batch)
            yield made
        self.ended = True

    def padding(self):
        return self.padded

    def length(self):
        if self.setup.endless:
            raise TypeError("an endless stream has no length")
        return len(self.batches(self.share(self.indices(), *self.place())))

    def state(self):
        return {
            "seed": self.seed,
            "size": len(self.setup.source),
            "rank": self.place()[0],
            "ranks": self.place()[1],
            "epoch": self.number,
            "taken": self.taken,
            "ended": self.ended,
            "resizes": [list(resize) for resize in self.resizes],
        }

    def check_ranks(self, states):
        need_each_ranks_state(self.setup, states)

    def load(self, states):
        self.check_ranks(states)
        state = states[0]
        if state["size"] != len(self.setup.source):
            raise ValueError(f"the state is of {state['size']} samples")
        self.seed, self.number, self.resuming = state["seed"], state["epoch"], True
        self.taken, self.resizes = state["taken"], list(state["resizes"])
        if state["ended"]:
            self.number, self.taken, self.resizes = self.number + 1, 0, []
        elif state["ranks"] != self.place()[1]:
            self.taken, self.resizes = 0, [*self.resizes, (state["ranks"], state["taken"])]

    def close(self):
        if self.pool is not None:
            self.pool.close()
