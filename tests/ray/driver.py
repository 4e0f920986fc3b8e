"""A user's script, with classes of its own, that test_scripts.py runs in several ways."""

import multiprocessing
import os
import sys
import threading
import time
from typing import NamedTuple

import torch.distributed as dist

from dataloader2 import DistributedReadingService, SequentialReadingService
from dataloader2.error import WorkerError
from loaderproof._adapters.ray_cluster import join_cluster
from tests.ray import graphs
from tests.reference.helpers import on_ranks


class Row(NamedTuple):
    number: int
    pid: int


class Corrupt(Exception):
    pass


def make_row(number):
    if number == 3:
        raise Corrupt("three")
    return Row(number, os.getpid())


def rows(size):
    join_cluster()
    return graphs.loader_of(
        graphs.IterableWrapper(range(size)).sharding_filter().map(make_row), graphs.remote(2)
    )


def own_classes():
    stream = []
    try:
        stream.extend(rows(9))
    except Corrupt:
        print([row.number for row in stream if type(row) is Row])


def spawned():
    (rank := multiprocessing.get_context("spawn").Process(target=own_classes)).start()
    rank.join()


def begun_on_a_thread():
    """On an embedded cluster."""
    loader = graphs.loader_of(graphs.IterableWrapper(range(3)).sharding_filter(), graphs.remote(1))
    (first := threading.Thread(target=list, args=(loader,))).start()
    first.join()
    time.sleep(1)
    print(list(loader))


def stay():
    loader = rows(2)
    print(*(row.pid for row in loader), flush=True)
    time.sleep(3600)


def shut_down_ray():
    import ray

    list(loader := rows(2))
    ray.shutdown()
    try:
        list(loader)
    except WorkerError as error:
        print(error, ray.is_initialized())


def ranks():
    def streams(rank):
        def read(workers):
            service = SequentialReadingService(DistributedReadingService(), workers)
            return graphs.epochs(graphs.loader_of(graphs.replayed(), service))

        expected = read(graphs.local(2))
        join_cluster()
        same = read(graphs.remote(2)) == expected
        dist.barrier()
        return same, len(expected[0])

    (first, steps), second = on_ranks(2, streams)
    print(first and steps > 5 and second == (first, steps))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
