"""What every rank must be given at every step, worked out on lists. It imports nothing of the loader.

No shuffle is predicted. The model lays out places, and `Ledger` fills them in as samples arrive.
"""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from tests.soak.plan import SECOND_SOURCE, Layout, kept_after, kept_before


class Failure(Exception):
    def __init__(self, kind, message):
        super().__init__(kind, message)
        self.kind, self.message = kind, message


class Place(NamedTuple):
    """A position in an epoch, which holds one of the candidate ids."""

    name: tuple
    candidates: frozenset


class Step(NamedTuple):
    places: tuple
    padded: bool = False


@dataclass(frozen=True)
class Position:
    layout: Layout
    seed: object = None
    """The user's number; if there is none, any token from the first epoch on."""
    epoch: int = 0
    next_seed: int | None = None
    earlier: tuple = ()
    """The positions at which other layouts left this epoch."""
    steps: tuple = ()
    ended: tuple = ()

    def at_start(self, **changes):
        ranks = changes.get("layout", self.layout).ranks
        return replace(self, steps=(0,) * ranks, ended=(False,) * ranks, **changes)

    def next_epoch(self):
        if self.next_seed is None:
            return self.at_start(epoch=self.epoch + 1, earlier=())
        return Position(self.layout, self.next_seed).at_start()

    @property
    def under_way(self):
        return not all(self.ended) and bool(any(self.steps) or self.earlier)

    def resumed_on(self, layout):
        if all(self.ended):
            return self.next_epoch().at_start(layout=layout)
        if _shards(layout) == _shards(self.layout):
            return replace(self, layout=layout, ended=(False,) * layout.ranks)
        return self.at_start(
            layout=layout, earlier=(*self.earlier, self) if any(self.steps) else self.earlier
        )


def _shards(layout):
    return layout.ranks, max(layout.workers, 1)


def streams(graph, uneven, position):
    """For each rank, all its steps on the position's layout."""
    items = _before_split(graph)
    for segment in position.earlier:
        delivered = {
            place.name
            for stream, steps in zip(
                _on_layout(graph, uneven, segment.layout, items), segment.steps, strict=True
            )
            for step in stream[:steps]
            if not step.padded
            for place in step.places
        }
        items = [item for item in items if item[0].name not in delivered]
    return _on_layout(graph, uneven, position.layout, items)


def _known(sample_id):
    return Place(("id", sample_id), frozenset([sample_id]))


def _batches(items, size, drop_last=False):
    groups = [items[start : start + size] for start in range(0, len(items), size)]
    return [sum(group, ()) for group in groups if len(group) == size or not drop_last]


def _before_split(graph):
    ids = [each for each in range(graph.size) if not graph.filter_before or kept_before(each)]
    everything = frozenset(ids)
    shuffled = [Place(("shuffled", index), everything) for index in range(len(ids))]
    items = [(place,) for place in (shuffled if graph.shuffle_before else map(_known, ids))]
    return _batches(items, graph.batch_before or 1)


def _of_shard(graph, items, shard, shards):
    numbered = list(enumerate(items))[shard::shards]
    if graph.filter_after:
        keys = [index if graph.shuffle_before else min(item[0].candidates) for index, item in numbered]
        numbered = [
            pair for pair, key in zip(numbered, keys, strict=True) if kept_after(graph.filter_after, key)
        ]
    items = [item for _, item in numbered]
    if graph.shuffle_after:
        candidates = frozenset().union(*{item[0].candidates for item in items})
        items = [(Place(("shard", shard, index), candidates),) for index in range(len(items))]
    second = [(_known(SECOND_SOURCE + index),) for index in range(shard, graph.size // 2, shards)]
    if graph.join == "concat":
        items += second
    elif graph.join:
        items = [
            left + right for left, right in zip(items, second if graph.join == "zip" else items, strict=False)
        ]
    return _batches(items, graph.batch or 1, graph.drop_last)


def _on_layout(graph, uneven, layout, items):
    ranks, workers = _shards(layout)
    own = []
    for rank in range(ranks):
        shards = [
            _of_shard(graph, items, worker * ranks + rank, ranks * workers) for worker in range(workers)
        ]
        own.append([Step(item) for turn in zip_longest(*shards) for item in turn if item is not None])
    if uneven == "drop":
        return [stream[: min(map(len, own))] for stream in own]
    if uneven == "keep":
        return own
    padding = [Step(next(step for step in turn if step).places, padded=True) for turn in zip_longest(*own)]
    return [stream + padding[len(stream) :] for stream in own]


class Ledger:
    """Which sample each place has held. No sample may take two places, and no place two samples.

    It outlives loaders, so an epoch that is resumed or seeded alike must fill its places as before.
    """

    def __init__(self, graph):
        self.graph, self.epochs, self.draws = graph, {}, {}

    def enter(self, position, place, sample_id, draw):
        layout = position.layout.ranks, position.layout.workers
        epoch = position.seed, position.epoch, None if self.graph.elastic else layout
        samples, places = self.epochs.setdefault(epoch, ({}, {}))
        if sample_id not in place.candidates:
            due = min(place.candidates) if len(place.candidates) == 1 else "one of another shard"
            raise Failure("wrong sample", f"sample {sample_id} came where {due} was due")
        if samples.setdefault(place.name, sample_id) != sample_id:
            raise Failure("wrong sample", f"sample {sample_id} came where {samples[place.name]} came before")
        if places.setdefault(sample_id, place.name) != place.name:
            raise Failure("wrong sample", f"sample {sample_id} came twice in one epoch")
        threaded = self.graph.prefetch_before or self.graph.prefetch_after
        repeats = isinstance(position.seed, int) or position.layout.replicas > 1
        if repeats and not threaded and (layout[1] or not position.layout.prefetch):
            history = tuple((_shards(segment.layout), segment.steps) for segment in position.earlier)
            if self.draws.setdefault((epoch, layout, history, sample_id), draw) != draw:
                raise Failure("wrong draw", f"sample {sample_id} got another random draw than before")
