"""Knowing the samples in the batches that users make."""

from collections import UserDict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, SequentialSampler, default_collate

from dataloader2 import from_dataset
from loaderproof._remote.audit.identity.ids import Identifier, IdError
from loaderproof._remote.audit.inspection import Traits, traits_of

Pair = namedtuple("Pair", "id x")


@dataclass
class Row:
    id: object
    x: object


class Encoding(UserDict):
    """As the BatchEncoding of a tokenizer."""


def tokens(ids, side="right"):
    rows = [torch.arange(1 + i % 5) + 10 * i + 1 for i in ids]
    padded = pad_sequence(rows, batch_first=True, padding_side=side)
    return {"input_ids": padded, "attention_mask": padded > 0, "label": torch.tensor(ids) % 2}


def seq2seq(ids):
    labels = pad_sequence([torch.ones(6 + i % 3) for i in ids], batch_first=True, padding_value=-100)
    return tokens(ids) | {"labels": labels}


BATCHES = {
    "a tensor": lambda ids: torch.tensor(ids),
    "bfloat16": lambda ids: torch.tensor(ids).bfloat16().requires_grad_(),
    "sparse": lambda ids: torch.eye(12)[ids].to_sparse(),
    "features and labels": lambda ids: default_collate([(torch.full((4,), i), i % 2) for i in ids]),
    "texts and labels": lambda ids: default_collate([(f"t{i}", "cat") for i in ids]),
    "strings": lambda ids: [f"t{i}" for i in ids],
    "an array of strings": lambda ids: np.array(["t" * (i + 1) for i in ids]),
    "a list of tuples": lambda ids: [(np.full(3, i), 1) for i in ids],
    "a list of dicts": lambda ids: [{"id": i, "tags": {"a", "b"}} for i in ids],
    "a list of images": lambda ids: [Image.new("L", (2, 2), i) for i in ids],
    "ragged tensors": lambda ids: [torch.arange(i + 1) for i in ids],
    "a named tuple": lambda ids: Pair(torch.tensor(ids), [None] * len(ids)),
    "a dataclass": lambda ids: Row([str(i) for i in ids], np.zeros((len(ids), 2))),
    "detection": lambda ids: tuple(zip(*[(torch.ones(i + 1), {"box": i}) for i in ids], strict=True)),
    "padded tokens": tokens,
    "padded on the left": lambda ids: Encoding(tokens(ids, "left")),
    "padded lists": lambda ids: {name: value.tolist() for name, value in tokens(ids).items()},
    "two encodings": lambda ids: [tokens(ids), tokens([i + 1 for i in ids])],
    "padded labels": seq2seq,
}


@pytest.mark.parametrize("traits", [Traits(), Traits(batched=True, batch_size=4)], ids=["unknown", "of 4"])
@pytest.mark.parametrize("make", BATCHES.values(), ids=BATCHES)
def test_content_is_the_same_in_any_batch(make, traits):
    def keys(*batches):
        identify = Identifier(None, traits)
        return {i: key for ids in batches for i, key in zip(ids, identify(make(ids)), strict=True)}

    one = keys([0, 1, 2, 3], [4, 5, 6, 7], [8, 9])
    assert one == keys([9, 0, 5, 1], [6, 2, 7, 3], [8], [4])
    assert len(set(one.values())) == 10


def test_time_may_come_first():
    identify = Identifier(None, Traits(batched=True, batch_size=2))
    batch = torch.arange(6).reshape(3, 2)
    assert identify(batch) == identify(batch.flip(1))[::-1]


@pytest.mark.parametrize("sample", [{"x": torch.ones(8), "y": 1}, (torch.ones(8), 1), "text", 7, (7, 1)])
def test_an_unbatched_sample_is_one(sample):
    assert len(Identifier(None, Traits())(sample)) == 1


@pytest.mark.parametrize(
    ("id", "batch", "expected"),
    [
        ("id", {"id": torch.tensor([[3], [4]])}, [3, 4]),
        ("id", {"id": np.array([3.0, 4.0])}, [3, 4]),
        ("meta.file", {"meta": {"file": ["a", "b"]}}, ["a", "b"]),
        ("meta.file", {"meta.file": ["a", "b"]}, ["a", "b"]),
        ("meta.file", {"meta": [{"file": "a"}, {"file": "b"}]}, ["a", "b"]),
        ("id", Encoding(id=np.array(["a", "b"])), ["a", "b"]),
        ("id", Row(torch.tensor([3, 4]), None), [3, 4]),
        ("id", [Row(3, None), Row(4, None)], [3, 4]),
        ("id", Pair(torch.tensor([3, 4]), None), [3, 4]),
        ("id", {"id": torch.tensor(3)}, [3]),
        ("id", {"id": [("shard", 1), ("shard", 2)]}, [["shard", 1], ["shard", 2]]),
        (0, [torch.tensor([3, 4]), torch.tensor([0, 1])], [3, 4]),
        ("-1", (torch.zeros(2, 5), ("a", "b")), ["a", "b"]),
        ("1.id", [torch.zeros(2, 5), {"id": [3, 4]}], [3, 4]),
        (0, [(3, "a"), (4, "b")], [3, 4]),
        (0, torch.tensor([[3, 0], [4, 0]]), [3, 4]),
        (0, [3, 0], [3]),
        ("id", {"id": ("shard", 1)}, [["shard", 1]]),
        (lambda batch: (row["id"] for row in batch), [{"id": 3}, {"id": 4}], [3, 4]),
    ],
)
def test_ids(id, batch, expected):
    assert Identifier(id, Traits())(batch) == expected


def test_an_id_of_two_parts_that_torch_collated():
    batch = default_collate([{"id": ("shard", n)} for n in range(3)])
    assert Identifier("id", Traits(batched=True, collated=True))(batch) == [["shard", n] for n in range(3)]


@pytest.mark.parametrize(
    ("id", "batch", "words"),
    [
        ("idx", {"id": [1]}, r"it has \['id'\]"),
        (2, (torch.ones(2), torch.ones(2)), "it is a tuple of 2"),
        ("id", torch.ones(2), "it is a Tensor"),
        ("id", {"id": [None]}, "it is None"),
        (len, 3, "The id function len failed on a batch"),
    ],
)
def test_an_id_that_is_not_in_the_batch(id, batch, words):
    with pytest.raises(IdError, match=words):
        Identifier(id, Traits())(batch)


@pytest.mark.parametrize("batch", [["a", "b"], torch.tensor([3, 4])])
def test_an_index_picks_no_sample_out_of_a_batch(batch):
    with pytest.raises(IdError, match="need no id"):
        Identifier(0, Traits(batched=True, batch_size=2))(batch)


def test_a_batch_that_holds_itself_is_refused():
    batch = {}
    batch["self"] = batch
    with pytest.raises(IdError, match="nested deeper"):
        Identifier(None, Traits())(batch)


def test_traits():
    data = list(range(9))
    spread = DistributedSampler(data, 2, 0)
    assert traits_of(DataLoader(data, 2)).order == "sequential"
    assert traits_of(DataLoader(data, 2, shuffle=True)).order == "shuffled"
    assert traits_of(DataLoader(data, batch_sampler=[[1], [0]])).order == "unknown"
    assert traits_of(DataLoader(data, None, sampler=BatchSampler(SequentialSampler(data), 2, False))).batched
    nested = traits_of(DataLoader(data, batch_sampler=BatchSampler(spread, 2, False)))
    assert (nested.order, nested.batch_size, nested.size) == ("shuffled", 2, 9)
    assert nested.set_epoch == ("loader.batch_sampler.sampler",)
    prefetcher = SimpleNamespace(source=DataLoader(data, sampler=spread))
    assert traits_of(prefetcher).set_epoch == ("loader.source.sampler",)
    graph = traits_of(from_dataset(data, num_workers=3, uneven="pad"))
    assert (graph.dataloader2, graph.workers, graph.pads_batches) == (True, 3, True)
    assert not traits_of(from_dataset(data)).pads_batches
