"""The stream and the state are those of local workers."""

import gc
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from dataloader2 import from_dataset
from dataloader2.datapipes.iter import IterableWrapper
from loaderproof._probes.touches import count_touches, settled_touches, wait_until
from tests.ray import graphs
from tests.ray.actors import actors_under, have_ended
from tests.ray.graphs import epochs, exact, loader_of, local, remote
from tests.reference.helpers import DEADLINE, InMain

pytestmark = [pytest.mark.exhaustive, pytest.mark.usefixtures("cluster")]

GRAPHS = {
    "seekable": lambda folder: graphs.seekable(),
    "replayed": lambda folder: graphs.replayed(),
    "packed": graphs.packed,
    "two branches": lambda folder: InMain(graphs.seekable(40)).zip(graphs.replayed(80)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_the_stream_is_that_of_local_workers(name, tmp_path):
    expected = epochs(loader_of(GRAPHS[name](tmp_path), local(3)))
    assert len(expected[0]) > 5
    assert expected[0] != expected[1]
    assert epochs(loader_of(GRAPHS[name](tmp_path), remote(3))) == expected


@pytest.mark.parametrize("name", ["seekable", "replayed", "packed"])
def test_a_state_moves_to_ray_and_back(name, tmp_path):
    (expected,), state, stream = epochs(loader_of(GRAPHS[name](tmp_path), local(2)), 1), None, []
    for service, steps in (local, 7), (remote, 10), (local, None):
        with loader_of(GRAPHS[name](tmp_path), service(2), state) as loader:
            stream += map(exact, islice(loader, steps))
            state = loader.state_dict()
    assert stream == expected


@pytest.mark.parametrize("shared", [False, True])
def test_a_dataset_that_changes_between_epochs_reaches_the_actors(shared):
    def stream(service):
        with from_dataset(graphs.Curriculum(shared), 4, True, seed=1, reading_service=service) as loader:
            return [(loader.set_epoch(epoch), [exact(batch) for batch in loader]) for epoch in range(3)]

    assert stream(remote(2)) == stream(local(2))


def test_one_write_to_a_large_shared_tensor_reaches_the_actors():
    table = graphs.Table()
    with loader_of(IterableWrapper(range(4)).sharding_filter().map(table), remote(1)) as loader:
        assert list(loader) == [0, 0, 0, 0]
        table.values[3] = 2
        assert list(loader) == [0, 0, 0, 2]


def test_a_relative_path_means_what_it_does_in_the_main_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample").write_text("here")
    graph = IterableWrapper([Path("sample")]).sharding_filter().map(Path.read_text)
    assert epochs(loader_of(graph, remote(1)), 1) == [["here"]]


def test_a_dataset_can_divide_itself():
    options = {"seed": 1, "divides_itself": "workers", "worker_init_fn": graphs.seed_numpy}
    expected = epochs(from_dataset(graphs.Divided(), 4, num_workers=2, **options))
    assert epochs(from_dataset(graphs.Divided(), 4, reading_service=remote(2), **options)) == expected


def test_a_graph_may_hold_objects_in_rays_store():
    import ray

    graph = IterableWrapper([ray.put(number) for number in range(9)], deepcopy=False).sharding_filter()
    assert epochs(loader_of(graph.map(ray.get), remote(2)), 1) == [list(range(9))]


def test_kept_batches_are_writable_and_outlive_the_loader(tmp_path):
    graph = IterableWrapper(range(40)).sharding_filter().map(graphs.Logged(tmp_path / "log", 200_000))
    with loader_of(graph.batch(2).collate(), remote(2)) as loader:
        batches = [batch.add_(1) for _ in range(2) for batch in loader]
    assert all(batch.data_ptr() % 64 == 0 for batch in batches)
    rows = torch.cat(batches)
    assert torch.equal(rows, rows[:, :1].expand_as(rows))
    assert sorted(rows[:, 0].tolist()) == sorted([*range(1, 41)] * 2)


def test_prefetching_is_bounded_in_bytes(tmp_path):
    log = tmp_path / "log"
    graph = IterableWrapper(range(1000)).sharding_filter().map(graphs.Logged(log, 8 << 20))
    with loader_of(graph, remote(1, worker_prefetch_cnt=500)) as loader:
        assert np.all(next(iter(loader)) == 0)
        assert wait_until(lambda: count_touches(log) > 2, DEADLINE)
        assert settled_touches(log, 1.0) <= 1 + 4


def test_small_items_travel_in_chunks(monkeypatch):
    from dataloader2._executors.ray.relay import Relay

    calls, call = [], Relay.call
    monkeypatch.setattr(Relay, "call", lambda *args: (calls.append(1), call(*args)))
    with loader_of(IterableWrapper(range(50_000)).sharding_filter(), remote(1)) as loader:
        assert list(loader) == list(range(50_000))
    assert len(calls) < 2500


def test_limit_and_pause_lose_nothing():
    with loader_of(IterableWrapper(range(100)).sharding_filter(), remote(2)) as loader:
        iterator = iter(loader)
        iterator.limit(30)
        stream = list(iterator)
        assert len(stream) == 30
        iterator.limit(None)
        iterator.resume()
        assert stream + list(iterator) == list(range(100))


@pytest.mark.parametrize("collected", [False, True])
def test_no_actor_outlives_its_loader(collected, cluster):
    loader = loader_of(graphs.seekable(), remote(2))
    assert len(list(islice(loader, 2))) == 2
    assert len(actors := actors_under(cluster.fork_server)) >= 2
    if collected:
        del loader
        gc.collect()
    else:
        loader.shutdown()
    assert have_ended(actors)
