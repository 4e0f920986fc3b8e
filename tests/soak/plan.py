"""A sequence as plain data: a graph, a layout and what is done to the loader. A seed decides all of it."""

import random
from dataclasses import dataclass, fields

SECOND_SOURCE = 10_000  # the first id of the source that `zip` and `concat` bring in


class Brief:
    def __repr__(self):
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"


@dataclass(frozen=True, repr=False)
class Graph(Brief):
    """The stages in their order. Every default leaves a stage out, which is what shrinking tries."""

    size: int = 0
    source: str = "range"  # or "stream", or "map"
    filter_before: bool = False
    shuffle_before: int = 0  # the size of the buffer
    batch_before: int = 0
    prefetch_before: int = 0
    split: str = "filter"  # or "dispatch", or "filter+dispatch"
    filter_after: int = 0  # keeps the keys that this divides, and a few more
    shuffle_after: int = 0
    join: str = ""  # "zip", "concat" or "fork"
    array: int = 0  # numbers in each sample's array
    batch: int = 0
    drop_last: bool = False
    collate: bool = False
    prefetch_after: int = 0
    ends_in_main: bool = False

    @property
    def elastic(self):
        """Whether only maps and batches follow the split, so that any layout must be able to resume."""
        others = (self.filter_after, self.shuffle_after, self.join, self.prefetch_after, self.ends_in_main)
        return self.split == "filter" and not any(others)


@dataclass(frozen=True, repr=False)
class BlockGraph(Brief):
    """A block pipeline over documents of up to four samples."""

    size: int = 0
    block: int = 1
    shuffle: bool = False
    second: int = 0  # the documents of a second source, which is a file
    filter: bool = False
    buffer: int = 0
    pack: str = ""  # the strategy
    array: int = 0
    prefetch_after: int = 0

    elastic = True


@dataclass(frozen=True, repr=False)
class Layout(Brief):
    ranks: int = 1
    workers: int = 0
    prefetch: int | None = None
    replicas: int = 1  # processes for each data-parallel rank, as with tensor parallelism

    @property
    def processes(self):
        return self.ranks * self.replicas


@dataclass(frozen=True, repr=False)
class Sequence(Brief):
    graph: Graph | BlockGraph = Graph()
    layout: Layout = Layout()
    uneven: str = "drop"
    seed: int | None = None
    steps: tuple = ()
    """Each is the name of a method of `Run`, and its arguments."""


def kept_before(sample_id):
    return sample_id % 5 != 3


def kept_after(modulus, key):
    return key % modulus == 0 or key % 11 == 1


def generate(seed):
    dice = random.Random(seed)
    graph, most_ranks = _graph(dice), 3 if dice.random() < 0.25 else 1
    if blocks := seed % 5 == 4:
        graph, most_ranks = _block_graph(dice), dice.choice([1, 3])
    steps = []
    for _ in range(dice.randint(3, 12)):
        step = _step(dice, graph, most_ranks)
        if step[0] in ("save", "resize") and dice.random() < 0.7:  # or few would fall in mid-epoch
            steps.append(("iterate", dice.randint(1, 3)))
        steps.append(step)
    uneven = dice.choice(["drop", "pad", "keep"]) if most_ranks > 1 and not blocks else "drop"
    return Sequence(graph, _layout(dice, most_ranks), uneven, dice.choice([None, 1, 1, 2]), tuple(steps))


def _graph(dice):
    def sometimes(chance, *values):
        return dice.choice(values) if dice.random() < chance else type(values[0])()

    # Two in five stay elastic, or a resize would nearly always be refused.
    wild = dice.random() < 0.6
    batch_before, join = sometimes(0.15, 2, 5), sometimes(0.4 * wild, "zip", "concat", "fork")
    return Graph(
        size=dice.choice([0, 1, 2, 5, 8, 17, 17, 23, 23, 60, 60, 97, 200, 900]),
        source=dice.choice(["range", "stream", "map"]),
        filter_before=sometimes(0.2, True),
        shuffle_before=sometimes(0.6, 3, 1000),
        batch_before=batch_before,
        prefetch_before=sometimes(0.08, 1, 6),
        split=sometimes(0.35 * wild, "dispatch", "filter+dispatch") or "filter",
        filter_after=sometimes(0.4 * wild, 2, 3, 7),
        shuffle_after=sometimes(0.35 * wild * (not batch_before), 4, 1000),
        join=join,
        array=sometimes(0.4, 8, 5000, 20_000),
        batch=sometimes(0.5, 1, 2, 3, 8),
        drop_last=sometimes(0.3, True),
        collate=sometimes(0.5 * (not batch_before and not join), True),
        prefetch_after=sometimes(0.25 * wild, 1, 6),
        ends_in_main=sometimes(0.2 * wild, True),
    )


def _block_graph(dice):
    return BlockGraph(
        size=dice.choice([0, 2, 9, 23, 60]),
        block=dice.choice([1, 3, 8, 100]),
        shuffle=dice.random() < 0.7,
        second=dice.choice([0, 5, 40]),
        filter=dice.random() < 0.4,
        buffer=dice.choice([0, 0, 4]),
        pack=dice.choice(["", "concat", "concat", "best_fit"]),
        array=dice.choice([0, 0, 8, 20_000]),
        prefetch_after=dice.choice([0, 0, 0, 6]),
    )


def _layout(dice, most_ranks):
    ranks = dice.choice([1, 2, 2, 2, 3, 3]) if most_ranks > 1 else 1
    replicas = dice.choice([1, 1, 2]) if most_ranks > 1 and ranks < 3 else 1
    return Layout(ranks, dice.randint(0, 3), dice.choice([None, None, None, 1, 4]), replicas)


def _step(dice, graph, most_ranks):
    weighted = [
        (6, ("iterate", dice.choice([1, 2, 3, 5, dice.randint(1, graph.size // 2 + 1)]))),
        (1, ("iterate_to_last",)),
        (2, ("finish",)),
        (2, ("abandon",)),
        (1, ("peek",)),
        (1.5, ("interrupt", dice.choice([2, 3, 5, dice.randint(1, 300)]))),
        (0.7, ("keep",)),
        (0.7, ("fork",)),
        (1, ("pause",)),
        (2, ("limit", dice.choice([0, 1, 3, 3]))),
        (1, ("reseed", dice.randint(1, 3))),
        (0.7, ("kill", dice.randrange(3), dice.randrange(5))),
        (0.5, ("shutdown",)),
        (2, ("save", dice.random() < 0.3)),
        (1.5, ("restore", dice.random() < 0.5)),
        (1.5, ("resize", _layout(dice, most_ranks), dice.random() < 0.5)),
    ]
    weights, steps = zip(*weighted, strict=True)
    return dice.choices(steps, weights)[0]
