"""A reset function may seed the global generators, as programs for torchdata do."""

import random

import pytest

from dataloader2 import DataLoader2
from dataloader2.datapipes.iter import IterDataPipe
from tests.reference.helpers import epoch_of, loader_of, take


class ShuffledByRandom(IterDataPipe):
    def __iter__(self):
        yield from random.sample(range(1000), 1000)


def seed_alike(pipe, info, seeds):
    random.seed(seeds.generate_shared_seed())
    return pipe


def with_draw(item):
    return item, random.random()


@pytest.mark.parametrize("workers", [2, 3])
def test_shards_that_a_reset_function_seeds_alike_divide_the_data_and_resume(workers):
    graph = ShuffledByRandom().sharding_filter().map(with_draw)
    with loader_of(graph, workers, worker_reset_fn=seed_alike) as loader:
        items = iter(loader)
        take(items, 850)
        state, rest = loader.state_dict(include_graph=False), list(items)
    whole = epoch_of(graph, workers, worker_reset_fn=seed_alike)
    assert sorted(item for item, _ in whole) == list(range(1000))
    assert epoch_of(graph, workers, state=state, worker_reset_fn=seed_alike) == rest == whole[850:]


@pytest.mark.parametrize("method", ["state_dict", "explain"])
def test_a_loader_with_no_graph_says_so(method):
    with pytest.raises(RuntimeError, match="has no datapipe"):
        getattr(DataLoader2(None), method)()
