"""Block pipelines in the soak. Each step is one sample, so the model knows how many steps are due."""

import gzip
import json
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import fsspec

from dataloader2.datapipes.iter import IterableWrapper, Mixture, RowReader
from tests.soak.model import Failure, Place, Step
from tests.soak.plan import SECOND_SOURCE, kept_before

FILE = "memory://soak/rows.jsonl.gz"


@dataclass(frozen=True)
class Deal:
    """The steps that one world size took. Workers do not matter to a block pipeline."""

    ranks: int
    steps: int


def document(number):
    """The sample ids in a document. Some have none."""
    return [4 * number + k for k in range(number % 5)]


def sample_ids(graph):
    numbers = [*range(graph.size), *range(SECOND_SOURCE, SECOND_SOURCE + graph.second)]
    return [n for number in numbers if not graph.filter or kept_before(number) for n in document(number)]


def write_file(graph):
    with fsspec.open(FILE, "wb") as file:
        lines = "".join(json.dumps(SECOND_SOURCE + n) + "\n" for n in range(graph.second))
        file.write(gzip.compress(lines.encode(), mtime=0))


def build(graph, loaded):
    pipe = IterableWrapper(range(graph.size))
    pipe = (pipe.global_shuffle() if graph.shuffle else pipe).shard_blocks(graph.block)
    if graph.second:
        sources = {
            "first": pipe,
            "second": RowReader(FILE, shuffle=graph.shuffle, block_bytes=40 * graph.block),
        }
        by = "tokens" if graph.pack else "samples"
        pipe = Mixture(sources, {"first": 1, "second": 2}, by=by, on_exhausted="continue")
    pipe = pipe.filter(kept_before) if graph.filter else pipe
    pipe = pipe.shuffle(buffer_size=graph.buffer) if graph.buffer else pipe
    if graph.pack:
        pipe = pipe.map(document).pack(1, strategy=graph.pack, pad_id=-1).map(_token)
    else:
        pipe = pipe.flatmap(document)
    pipe = pipe.map(partial(loaded, graph.array))
    return pipe.prefetch(graph.prefetch_after) if graph.prefetch_after else pipe


def _token(row):
    return int(row["input_ids"])


def streams(graph, position):
    """A place is named by the deals before it, its own deal so far, and its rank."""
    deals = [Deal(each.layout.ranks, each.steps[0]) for each in position.earlier]
    deals.append(Deal(position.layout.ranks, 0))
    *earlier, now = (
        Deal(ranks, sum(d.steps for d in run)) for ranks, run in groupby(deals, lambda d: d.ranks)
    )
    everything = frozenset(sample_ids(graph))
    left = len(everything) - sum(deal.ranks * deal.steps for deal in deals)
    steps = range(now.steps, now.steps + left // now.ranks)
    return [
        [Step((Place(((*earlier, Deal(now.ranks, step)), rank), everything),)) for step in steps]
        for rank in range(now.ranks)
    ]


class Ledger:
    """A place always holds the same sample, and no place that a job passed on its way there holds it too."""

    def __init__(self, graph):
        self.graph, self.epochs = graph, {}

    def enter(self, position, place, sample_id, draw):
        samples, places, draws = self.epochs.setdefault((position.seed, position.epoch), ({}, {}, {}))
        if sample_id not in place.candidates or samples.setdefault(place.name, sample_id) != sample_id:
            raise Failure(
                "wrong sample", f"sample {sample_id} came where {samples.get(place.name)} came before"
            )
        seen_at = places.setdefault(sample_id, set())
        if any(_leads_to(other[0], place.name[0]) for other in seen_at - {place.name}):
            raise Failure("wrong sample", f"sample {sample_id} came twice in one epoch")
        seen_at.add(place.name)
        if draws.setdefault(place.name, draw) != draw:
            raise Failure("wrong draw", f"sample {sample_id} got another random draw than before")


def _leads_to(earlier, later):
    *before, last = earlier
    if len(earlier) > len(later) or tuple(before) != later[: len(before)]:
        return False
    deal = later[len(before)]
    return deal.ranks == last.ranks and (len(earlier) == len(later) or last.steps < deal.steps)
