"""Graphs, services and real ranks for the tests of the reference."""

import multiprocessing
import os
import pickle
import random
import tempfile
import traceback
from itertools import islice
from multiprocessing.connection import Connection

import numpy as np
import torch
import torch.distributed as dist
from hypothesis import settings

from dataloader2 import (
    DataLoader2,
    DistributedReadingService,
    InProcessReadingService,
    MultiProcessingReadingService,
    SequentialReadingService,
)
from dataloader2._executors.transport.codec import Encoder, decode
from dataloader2._executors.transport.leases import Leases
from dataloader2._executors.transport.memory import Blocks, create_file
from dataloader2.datapipes.iter import IterableWrapper, IterDataPipe

DEADLINE = 120  # only ever reached by a hang

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


class Stream:
    """A sized source that can only be iterated."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __iter__(self):
        return iter(range(self.size))


class Through(IterDataPipe):
    """A pipe that the loader knows nothing about."""

    def __init__(self, source):
        self.source = source

    def __iter__(self):
        yield from self.source


class InMain(Through):
    def is_replicable(self):
        return False


class Link:
    """Both ends of one worker's memory, in one process."""

    def __init__(self):
        self.file = create_file()
        self.blocks, self.leases = Blocks(self.file), Leases(Connection(os.dup(self.file.fileno())))
        self.encoder = Encoder(self.blocks)

    def send(self, make):
        self.blocks.released.extend(self.leases.take_released())
        entry = self.encoder.encode(make())
        if type(entry) is bytes:
            return pickle.loads(entry)
        self.encoder.settle(entry)
        return decode(entry, self.leases)

    def size(self):
        return os.fstat(self.file.fileno()).st_size


def numbers(size):
    return IterableWrapper(range(size))


def with_draws(item):
    return item, random.random(), float(np.random.rand()), float(torch.rand(()))


def with_pid(item):
    return item, os.getpid()


def service(workers, uneven=None, trust_length=False, **options):
    local = (
        MultiProcessingReadingService(workers, "fork", **options) if workers else InProcessReadingService()
    )
    if uneven is None:
        return local
    ranks = DistributedReadingService(DEADLINE, uneven=uneven, trust_length=trust_length)
    return SequentialReadingService(ranks, local)


def loader_of(graph, workers=0, uneven=None, *, seed=7, state=None, seed_per_item=False, **options):
    loader = DataLoader2(graph, None, service(workers, uneven, **options), seed_per_item=seed_per_item)
    if seed is not None:
        loader.seed(seed)
    if state is not None:
        loader.load_state_dict(state)
    return loader


def epoch_of(*args, **kwargs):
    with loader_of(*args, **kwargs) as loader:
        return list(loader)


def take(iterator, count):
    return list(islice(iterator, count))


def on_ranks(world_size, function):
    """What `function(rank)` returns on each rank of a new gloo job; None for a rank that died."""
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        ranks = []
        for rank in range(world_size):
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(target=_rank, args=(function, rank, world_size, folder, theirs))
            process.start()
            theirs.close()
            ranks.append((process, ours))
        try:
            return [_result(ours) for _, ours in ranks]
        finally:
            for process, ours in ranks:
                process.kill()
                process.join()
                ours.close()


def _rank(function, rank, world_size, folder, results):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=world_size)
    try:
        results.send((function(rank), None))
    except BaseException:
        results.send((None, traceback.format_exc()))
    multiprocessing.parent_process().join()  # leaving now would look like a death to the others


def _result(connection):
    assert connection.poll(DEADLINE), "a rank hangs"
    try:
        value, error = connection.recv()
    except EOFError:
        return None
    assert error is None, error
    return value
