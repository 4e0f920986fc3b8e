"""Every pipe through workers, ranks, spawn and resume."""

import json

import pytest

from dataloader2 import DataLoader2, MultiProcessingReadingService, datapipes
from dataloader2._core.graph import walk
from tests.reference.helpers import epoch_of, loader_of, on_ranks, take
from tests.reference.pipes.catalogue import SIZE, graphs, noisy

NAMES = list(graphs("nowhere"))

pytestmark = [
    pytest.mark.filterwarnings("error:Nothing shards"),
    pytest.mark.filterwarnings("ignore:Some child DataPipes"),
]


def flat(outputs):
    return sorted(n for output in outputs for n in (output if isinstance(output, list) else [output]))


def all_in_one(corpus):
    first, *others = (graph.map(lambda n, name=name: (name, n)) for name, graph in graphs(corpus).items())
    return first.mux_longest(*others)


def assert_whole(outputs):
    for name in NAMES:
        assert flat(output for source, output in outputs if source == name) == list(range(SIZE)), name


def test_the_catalogue_has_every_pipe(corpus):
    swept = {type(pipe) for graph in graphs(corpus).values() for pipe in walk(graph)}
    offered = [getattr(style, name) for style in (datapipes.iter, datapipes.map) for name in style.__all__]
    ours = {kind for kind in offered if kind.__module__.startswith("dataloader2")}
    elsewhere = {"util", "blocks", "rows"}  # packages with tests of their own
    missing = {kind.__name__ for kind in ours - swept if not elsewhere & set(kind.__module__.split("."))}
    assert missing == {"UnZipper", "RandomSplitter"}  # which stand for the pipes that they return


@pytest.mark.parametrize("name", NAMES)
def test_gives_each_sample_once_in_a_new_order_and_resumes_exactly(corpus, name):
    # Draws are not promised to repeat beside a thread in the main process.
    workers = 2 if name == "threadpool_map" else 0
    graph = graphs(corpus)[name].map(noisy)
    with loader_of(graph, workers) as loader:
        epochs = [list(loader)]
        outputs = iter(loader)
        seen = take(outputs, 3)
        state = json.loads(json.dumps(loader.state_dict(include_graph=False)))
        rest = list(outputs)
        epochs += [seen + rest, list(loader)]
    orders = [[output for output, _ in epoch] for epoch in epochs]
    assert [flat(order) for order in orders] == [list(range(SIZE))] * 3
    assert not orders[0] == orders[1] == orders[2]
    with loader_of(graph, workers, seed=None, state=state) as loader:
        assert [list(loader), list(loader)] == [rest, epochs[2]]


def test_an_epoch_that_is_left_early_does_not_change_the_next(corpus):
    with loader_of(all_in_one(corpus), 2) as whole, loader_of(all_in_one(corpus), 2) as cut:
        list(whole)
        take(iter(cut), 150)
        assert list(cut) == list(whole)


def test_ranks_and_their_workers_share_out_the_samples(corpus):
    shares = on_ranks(2, lambda rank: epoch_of(all_in_one(corpus), 2, "keep"))
    assert all(shares)
    assert_whole(shares[0] + shares[1])


def test_spawned_workers_go_on_from_a_pickled_graph(corpus):
    with loader_of(all_in_one(corpus).map(noisy), 2) as loader:
        list(loader)
        outputs = iter(loader)
        take(outputs, 100)
        state = loader.state_dict()
        rest, following = list(outputs), list(loader)
    assert_whole([output for output, _ in following])
    with DataLoader2.from_state(state, MultiProcessingReadingService(2, "spawn")) as loader:
        assert [list(loader), list(loader)] == [rest, following]
