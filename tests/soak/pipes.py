"""The real graph for a plan, and the way back from its items to sample ids."""

import random
from functools import partial
from operator import itemgetter

import numpy as np
from torch.utils.data import IterDataPipe

from dataloader2.datapipes.iter import IterableWrapper
from dataloader2.datapipes.map import SequenceWrapper
from tests.soak import blocks
from tests.soak.plan import SECOND_SOURCE, BlockGraph, kept_after, kept_before


class Stream(IterDataPipe):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        yield from range(self.size)


class InMain(IterDataPipe):
    def __init__(self, source):
        self.source = source

    def __iter__(self):
        yield from self.source

    def is_replicable(self):
        return False


def build(graph):
    if isinstance(graph, BlockGraph):
        return blocks.build(graph, _loaded)
    pipe = _before_split(graph)
    # After a shuffle the filter goes by position, so that the model knows how many samples each shard keeps.
    by_position = graph.filter_after and graph.shuffle_before
    pipe = pipe.enumerate() if by_position else pipe
    pipe = pipe.sharding_filter() if "filter" in graph.split else pipe
    pipe = pipe.sharding_round_robin_dispatch() if "dispatch" in graph.split else pipe
    pipe = pipe.filter(partial(_kept, graph.filter_after)) if graph.filter_after else pipe
    pipe = pipe.map(itemgetter(1)) if by_position else pipe
    pipe = pipe.shuffle(buffer_size=graph.shuffle_after) if graph.shuffle_after else pipe
    pipe = _joined(pipe.map(partial(_loaded, graph.array)), graph)
    if graph.batch:
        pipe = pipe.batch(graph.batch, drop_last=graph.drop_last)
        pipe = pipe.collate() if graph.collate else pipe
    pipe = pipe.prefetch(graph.prefetch_after) if graph.prefetch_after else pipe
    return InMain(pipe) if graph.ends_in_main else pipe


def _before_split(graph):
    if graph.source == "map" and graph.shuffle_before and not graph.filter_before:
        pipe = SequenceWrapper(range(graph.size)).shuffle()
    else:
        pipe = {
            "range": IterableWrapper(range(graph.size)),
            "stream": Stream(graph.size),
            "map": SequenceWrapper(range(graph.size)).to_iter_datapipe(),
        }[graph.source]
        pipe = pipe.filter(kept_before) if graph.filter_before else pipe
        pipe = pipe.shuffle(buffer_size=graph.shuffle_before) if graph.shuffle_before else pipe
    pipe = pipe.batch(graph.batch_before) if graph.batch_before else pipe
    return pipe.prefetch(graph.prefetch_before) if graph.prefetch_before else pipe


def _joined(pipe, graph):
    if graph.join == "fork":
        left, right = pipe.fork(2)
        return left.zip(right)
    second = IterableWrapper(range(SECOND_SOURCE, SECOND_SOURCE + graph.size // 2))
    second = second.sharding_filter().map(partial(_loaded, graph.array))
    return getattr(pipe, graph.join)(second) if graph.join else pipe


def _kept(modulus, item):
    return kept_after(modulus, item if isinstance(item, int) else item[0])


def _loaded(length, item):
    if not isinstance(item, int):
        return [_loaded(length, each) for each in item]
    sample = {"id": item, "draw": random.getrandbits(48)}
    return sample | {"array": np.full(length, item, np.int32)} if length else sample


def samples(item):
    """The samples in a nest of lists and tuples, or in a collated batch."""
    if not isinstance(item, dict):
        return [sample for each in item for sample in samples(each)]
    if isinstance(item["id"], int):
        return [item]
    return [{key: column[row] for key, column in item.items()} for row in range(len(item["id"]))]


def intact(sample, length):
    return not length or np.array_equal(sample["array"], np.full(length, int(sample["id"])))
