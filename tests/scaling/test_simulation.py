"""4,096 ranks, resized to 3,000. `tox -e scaling -- -s` prints the figures. CI runs a small job."""

import itertools
import json
import random
import resource
import socket
from dataclasses import replace

import numpy as np
import pytest

from dataloader2 import from_dataset
from dataloader2._core.collectives import tree
from dataloader2._core.collectives.links import family
from dataloader2._core.collectives.store import wait_until
from dataloader2._plan.length import assured_steps
from dataloader2._state import stored
from dataloader2._state.blocks import Cursor, Identity, Rule, SourceState
from dataloader2._state.fingerprint import Fingerprint
from dataloader2._state.position import EpochState
from tests.reference.helpers import DEADLINE, numbers, take
from tests.scaling.simulated import loader_as

SIZES = pytest.mark.parametrize(
    ("before", "after"), [(20, 13), pytest.param(4096, 3000, marks=pytest.mark.exhaustive)]
)


@SIZES
def test_every_sample_comes_once_through_a_resize_and_the_state_stays_small(before, after):
    size, seen, counts = 24 * before + 7, [], set()
    graph = numbers(size).global_shuffle().sharding_filter().batch(2)
    for rank in range(before):
        with loader_as(graph, rank, before, workers=2) as loader:
            seen += take(iter(loader), 3)  # so that the workers stand at different steps
            state = loader.state_dict()
    for rank in range(after):
        with loader_as(graph, rank, after, state=state) as loader:
            seen += (batches := list(loader))
            counts.add(len(batches))
    with loader_as(graph, after - 1, after, state=state) as loader:
        iter(loader)
        sizes = [len(json.dumps(each)) for each in (state, loader.state_dict())]
        assured = assured_steps(graph, loader._settings(), loader._position.state)
    print(f"{size:,} samples, {counts} steps after the resize; states of {sizes} bytes")
    assert sorted(itertools.chain(*seen)) == list(range(size))
    assert max(counts) - 1 <= min(counts) >= assured >= min(counts) - 4
    assert max(sizes) < 1200


@SIZES
def test_from_dataset_deals_out_the_rest_of_one_order_after_a_resize(before, after):
    """On ten ranks of each job, since every rank computes the whole order."""
    graph = from_dataset(range(250 * before + 3), 32, True, collate_fn=list).datapipe
    order = list(itertools.chain(*loader_as(graph, 0, 1)))
    done = 3 * 32 * before
    for rank in np.linspace(0, before - 1, 10, dtype=int).tolist():
        with loader_as(graph, rank, before, workers=2) as loader:
            assert list(itertools.chain(*take(iter(loader), 3))) == order[rank:done:before]
            state = loader.state_dict()
    for rank in np.linspace(0, after - 1, 10, dtype=int).tolist():
        with loader_as(graph, rank, after, workers=3, state=state) as loader:
            assert list(itertools.chain(*loader)) == order[done + rank :: after]


def through_a_state(sources):
    text = stored.Writer(EpochState(0, blocks=sources), Fingerprint.of(numbers(1), False)).text(1)
    state = {stored.READING_SERVICE_STATE_KEY_NAME: None, stored.RANDOMNESS_STATE_KEY_NAME: text}
    return stored.read(state).positions[0].blocks, len(text)


def read_blocks(source, rank, items, block_size, seen):
    """The cursor after so many items. It stands for the reading of blocks, whose dealing is the subject."""
    opened, cursor = source.open_blocks(rank), source.cursors[rank]
    for block in source.queue(rank):
        start = opened.get(block, (0,))[0]
        stop = min(block_size, start + items - cursor.samples)
        seen[block, start:stop] += 1
        place = (block + 1, 0, 0) if stop == block_size else (block, stop, 2**31 + block)
        cursor = Cursor(*place, cursor.samples + stop - start, 1000 * (cursor.samples + stop - start))
        if cursor.samples == items:
            break
    return cursor


@SIZES
def test_every_block_is_read_once_through_three_resizes(before, after):
    blocks, block_size, chance = 25 * before + 3, 100, random.Random(0)
    seen, sizes = np.zeros((blocks, block_size), np.int8), []
    source = SourceState("text", 0, Identity("", "", "", blocks), Rule(), (Cursor(),))
    for ranks, most in (before, 900), (after, 900), (before, 900), (after, 10**9):
        source = source.dealt_again(ranks, source.rule)
        counts = [chance.randint(most // 2, most) for _ in range(ranks)]
        cursors = [read_blocks(source, rank, count, block_size, seen) for rank, count in enumerate(counts)]
        (source,), size = through_a_state((replace(source, cursors=tuple(cursors)),))
        sizes.append(size)
    print(f"{blocks:,} blocks; states of {sizes} bytes")
    assert (seen == 1).all()
    assert max(sizes) < 1000 + 150 * before


@SIZES
def test_a_reduction_and_a_notice_reach_every_rank_with_a_few_messages_each(monkeypatch, before, after):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 4 * before + 200:
        pytest.skip(f"needs ulimit -n {4 * before + 200}")
    links, sent, send = [{} for _ in range(before)], [], tree.send
    monkeypatch.setattr(tree, "send", lambda link, message: (sent.append(len(message)), send(link, message)))
    for rank in range(1, before):
        parent = family(rank, before)[0]
        links[rank][parent], links[parent][rank] = socket.socketpair()
    assert max(map(len, links)) <= 17
    trees = [tree.Tree(rank, before, own) for rank, own in enumerate(links)]
    try:
        reductions = [tree.Reduction("sum", rank, sum) for rank in range(before)]
        for each, reduction in zip(trees, reductions, strict=True):
            each.submit(reduction)
        assert {each.result.get(timeout=DEADLINE) for each in reductions} == {sum(range(before))}
        assert len(sent) == 2 * (before - 1)
        trees[-1].submit(notice := tree.Notice(5, "failed"))
        assert wait_until(lambda: all(each.notice == notice for each in trees), DEADLINE, None)
        assert len(sent) == 3 * (before - 1)
    finally:
        for each in trees:
            each.close()
    assert len(sent) < 8 * before


@pytest.mark.exhaustive
def test_the_state_of_many_sources_on_many_ranks_loads():
    cursors = (Cursor(10**6, 500, 2**31, 10**6, 10**9),) * 4096
    source = SourceState("text", 0, Identity("", "", "", 10**7), Rule(), cursors)
    loaded, size = through_a_state((source,) * 120)
    assert size > 16 << 20
    assert loaded == (source,) * 120
