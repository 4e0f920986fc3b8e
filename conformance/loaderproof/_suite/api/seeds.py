"""`SeedGenerator`, and the functions that spread its seeds."""

import pickle
from typing import Any

from torch.utils.data.datapipes.iter import IterableWrapper

from loaderproof._suite.api.context import Context, read


def _shared(generator: Any) -> list[int]:
    return [int(generator.generate_shared_seed()) for _ in range(3)]


def _local(generator: Any) -> list[int]:
    return [int(generator.generate_seed()) for _ in range(3)]


def _both(generator: Any) -> list[int]:
    return _shared(generator) + _local(generator)


def seed_streams(context: Context) -> None:
    make = context.api("random.SeedGenerator")
    reseeded, parent, in_place = make(8), make(7), make(7)
    _both(reseeded)
    reseeded.seed(7)
    _both(parent.spawn(0))
    in_place.spawn(1, inplace=True)
    used = make(7)
    _both(used)
    alike = {
        "the seeds of two generators given one seed": [_both(make(7)), _both(make(7))],
        "the seeds of a new generator and of a reseeded one": [_both(make(7)), _both(reseeded)],
        "the seeds of a generator that has spawned and of one that has not": [_both(parent), _both(make(7))],
        "the seeds after spawn with and without inplace": [_both(in_place), _both(make(7).spawn(1))],
        "the seeds of a used generator and of its pickle": [
            _both(each) for each in (pickle.loads(pickle.dumps(used)), used)
        ],
    }
    # As services make them: a child for each rank, and a child of that for each worker.
    children = [used.spawn(index) for index in range(3)]
    children += [used.spawn(rank).spawn(worker) for rank in range(2) for worker in range(3)]
    local = [_local(child) for child in children]
    for index, child in enumerate(children):
        for _ in range(index):
            child.generate_seed()
    alike["the shared seeds of a generator and of its descendants"] = [
        _shared(each) for each in (used, *children)
    ]
    context.see("alike", alike)
    unlike = {
        "the local seeds of a generator's descendants": [seed for seeds in local for seed in seeds],
        "the shared seeds for the seeds 7 and 8": _shared(make(7)) + _shared(make(8)),
        "the local seeds for the seeds 7 and 8": _local(make(7).spawn(1)) + _local(make(8).spawn(1)),
    }
    context.see("unlike", unlike)


def seed_graph(context: Context) -> None:
    make, seed = context.api("random.SeedGenerator"), context.api("graph.set_graph_random_seed")

    def orders(pipe: Any) -> list[list[int]]:
        return [read(seed(pipe, make(7).spawn(worker))) for worker in range(3)]

    before = orders(IterableWrapper(range(40)).shuffle().sharding_filter())
    after = orders(IterableWrapper(range(40)).sharding_filter().shuffle())
    context.see("alike", {"the workers' shuffles before the split, after set_graph_random_seed": before})
    context.see("unlike", {"the workers' shuffles after the split, after set_graph_random_seed": after})


def share_seed(context: Context) -> None:
    shared = context.api("random.dist_share_seed")(2**64 - 1 - context.rank.index)
    context.see("shared", int(shared), "the result of dist_share_seed")
