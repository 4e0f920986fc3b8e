"""Graph tools, the split into processes, and the supporting pipes."""

import os
import pickle
import threading
from collections import defaultdict, namedtuple

import pytest

from dataloader2._core.graph import as_graph
from dataloader2.datapipes.iter import IterableWrapper, Mapper
from dataloader2.datapipes.map import SequenceWrapper
from dataloader2.datapipes.utils import pin_memory_fn
from dataloader2.graph import find_dps, list_dps, remove_dp, replace_dp, traverse_dps
from dataloader2.linter import _check_shuffle_before_sharding
from dataloader2.random import SeedGenerator
from dataloader2.utils import WorkerInfo, process_init_fn, process_reset_fn
from tests.reference.helpers import DEADLINE, InMain, Through, epoch_of, loader_of, numbers, with_pid


def test_walking_finds_what_torch_finds():
    left, right = numbers(4).shuffle().fork(2)
    tail = left.map(str).zip(right, SequenceWrapper([1]).shuffle()).concat(numbers(1))
    assert as_graph(tail) == traverse_dps(tail)


def test_pipes_are_found_listed_replaced_and_removed():
    source = numbers(3)
    inner = source.map(str)
    tail = inner.map(len)
    graph = traverse_dps(tail)
    assert find_dps(graph, Mapper) == [tail, inner]
    assert list_dps(graph, inner) == [tail]
    graph = replace_dp(graph, tail, wrapper := tail.map(float))
    graph = replace_dp(graph, source, source.repeat(2))
    assert list(wrapper) == [1.0] * 6
    assert len(list_dps(remove_dp(graph, tail))) == 4
    assert list(wrapper) == [0, 0, 1, 1, 2, 2]
    with pytest.raises(RuntimeError, match="Cannot remove the source"):
        remove_dp(graph, source)


def test_data_is_never_pickled_under_fork():
    class Unpicklable(list):
        def __reduce_ex__(self, protocol):
            raise AssertionError("pickled")

    assert epoch_of(IterableWrapper(Unpicklable([1, 2]), deepcopy=False).sharding_filter(), 2) == [1, 2]


def test_the_dispatched_part_runs_once_and_is_dealt_in_turn():
    graph = numbers(7).map(with_pid).sharding_round_robin_dispatch().map(with_pid)
    with loader_of(graph, 2) as loader:
        next(iter(loader))
        items = list(loader)
    assert [number for (number, _), _ in items] == list(range(7))
    dispatchers, workers = {pid for (_, pid), _ in items}, [pid for _, pid in items]
    assert len(dispatchers) == 1
    assert workers[:2] * 3 == workers[:6]
    assert len({*dispatchers, *workers, os.getpid()}) == 4


def test_a_buffer_larger_than_the_backlog_is_no_overflow():
    graph = numbers(5000).sharding_round_robin_dispatch().shuffle(buffer_size=2200)
    assert sorted(epoch_of(graph, 2)) == list(range(5000))


def test_a_backlog_that_cannot_drain_raises_with_the_fix():
    graph = numbers(10**5).sharding_round_robin_dispatch().filter(lambda n: n % 2 == 1)
    with pytest.raises(BufferError, match="Move filters"):
        epoch_of(graph, 2)


def test_several_branches_feed_a_pipe_in_the_main_process():
    left, right = (numbers(4).sharding_filter().map(with_pid) for _ in range(2))
    items = epoch_of(InMain(left).zip(right).map(with_pid), 2)
    assert [(a, b, main) for ((a, _), (b, _)), main in items] == [(n, n, os.getpid()) for n in range(4)]
    assert os.getpid() not in {pid for pair, _ in items for _, pid in pair}


def test_branches_that_share_a_source_read_it_once():
    left, right = numbers(2500).sharding_filter().fork(2)
    assert epoch_of(InMain(left).zip(right), 2) == [(n, n) for n in range(2500)]


def test_explain_says_what_runs_where_and_what_forces_a_replay():
    text = loader_of(InMain(Through(numbers(4).sharding_filter())), 2).explain()
    assert "each worker: IterableWrapper -> ShardingFilter -> Through\nmain process: InMain" in text
    assert "because InMain, after the split," in text


@pytest.mark.parametrize(
    ("pipe", "items"),
    [
        (numbers(5).header(2), [0, 1]),
        (numbers(2).header(None), [0, 1]),
        (numbers(2).cycle(2), [0, 1, 0, 1]),
        (numbers(2).repeat(2), [0, 0, 1, 1]),
        (numbers(2).enumerate(5), [(5, 0), (6, 1)]),
        (numbers(3).filter(bool).set_length(2), [1, 2]),
        (numbers(3).prefetch(1), [0, 1, 2]),
        (numbers(2).enumerate().threadpool_map(str, input_col=1, scheduled_tasks=1), [(0, "0"), (1, "1")]),
        (numbers(5).round_robin_demux(2)[1], [1, 3]),
        (SequenceWrapper("abc").to_iter_datapipe([2, 0]), ["c", "a"]),
    ],
)
@pytest.mark.filterwarnings("ignore:Some child DataPipes")
def test_supporting_pipes_give_their_items_twice_and_after_pickling(pipe, items):
    assert list(pipe) == list(pipe) == list(pickle.loads(pickle.dumps(pipe))) == items
    assert len(pipe) == len(items)


def test_prefetch_delivers_exceptions_as_items_and_errors_after_them():
    error = ValueError("an item")
    items = iter(IterableWrapper([error, 0], deepcopy=False).map(lambda n: n or 1 / n).prefetch())
    assert next(items) is error
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_threadpool_map_overlaps_calls_and_keeps_order_before_an_error():
    all_three = threading.Barrier(3, timeout=DEADLINE)
    source = numbers(4).map(lambda n: 6 // (3 - n))
    items = iter(source.threadpool_map(lambda n: (all_three.wait(), n)[1], max_workers=3))
    assert [next(items) for _ in range(3)] == [2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_pinning_keeps_containers():
    class Pinnable:
        def pin_memory(self, device):
            return device

    pair = namedtuple("pair", "a b")
    pinned = pin_memory_fn({"x": pair(Pinnable(), ("text", Pinnable()))}, "gpu")
    assert pinned == {"x": ("gpu", ("text", "gpu"))}
    assert type(pinned["x"]) is pair


def test_the_linter_wants_a_shuffle_on_every_path():
    assert _check_shuffle_before_sharding(numbers(1).shuffle().sharding_filter())
    assert not _check_shuffle_before_sharding(numbers(1).shuffle().zip(numbers(1)).sharding_filter())


def test_the_worker_steps_shard_a_shuffle_for_a_custom_service():
    items = []
    for worker in range(2):
        info = WorkerInfo(2, worker)
        pipe = process_init_fn(numbers(20).shuffle().sharding_filter(), info, worker_prefetch_cnt=2)
        items += process_reset_fn(pipe, info, SeedGenerator(1).spawn(worker))
    assert sorted(items) == list(range(20)) != items


@pytest.mark.parametrize("twice", [lambda p: p.cycle(2), lambda p: p.concat(p), lambda p: p.zip(p)])
def test_a_second_pass_over_dispatched_items_raises(twice):
    with pytest.raises(RuntimeError, match="once an epoch"):
        epoch_of(twice(numbers(6).sharding_round_robin_dispatch()), 2)


def test_a_batch_written_for_torch_pins_itself_and_a_mapping_keeps_its_kind():
    class Batch:
        def pin_memory(self):
            return "pinned"

    pinned = pin_memory_fn(defaultdict(list, x=Batch()), "gpu")
    assert (pinned["x"], pinned["missing"]) == ("pinned", [])
