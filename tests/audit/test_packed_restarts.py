"""Packed text through restarts on other numbers of ranks."""

import importlib.util
import json
import random
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from loaderproof._audit.data import AuditData, Checkpoint, Epoch
from loaderproof._audit.options import Options
from loaderproof._remote.audit.identity.tokens import TokenRuns
from tests.audit import built
from tests.audit.test_mixtures import DOCUMENTS, TOKENS, packed
from tests.audit.watched import start_together, train, verdicts
from tests.reference.blocks.corpora import write

ROOT = Path(__file__).parents[2]
STEP = 256


def job(documents, shift=0, reshuffled=False, ended=True, redone=0, **options):
    """6 steps on 2 ranks, 5 on 3, and the rest on 1. The second start goes on `shift` tokens late."""
    stream, runs, done = np.concatenate(documents), [], 0
    for number, (ranks, steps) in enumerate([(2, 6), (3, 5), (1, None if ended else 12)]):
        done += shift * (number == 1)
        if reshuffled and number == 2:
            stream = np.concatenate(built.shuffled(documents, 1))
        rest = stream[done:][: steps and (steps + redone) * ranks * STEP]
        batches = rest[: len(rest) // (ranks * STEP) * ranks * STEP].reshape(-1, ranks, STEP)
        facts = {
            "ended": steps is None,
            "resumed": number > 0,
            "saves": [(steps, Checkpoint("torch", number))] if steps else [],
            "loads": frozenset([Checkpoint("torch", number - 1)] * (number > 0)),
        }
        shards = [replace(packed(batches[:, rank], rank), **facts) for rank in range(ranks)]
        runs.append([Epoch(f"start {number + 1}, epoch 0", shards, ranks)])
        done += (steps or 0) * ranks * STEP
    return AuditData(runs=runs, identified=False, recorded="train", options=Options(**options))


def test_a_resized_job_delivers_each_token_once():
    found = built.verdicts(job(DOCUMENTS, redone=2, samples=TOKENS))
    assert "start 3 ends that epoch with no token lost or repeated" in found["ELASTIC-03 start-2"].message
    assert (
        f"comes once, but for the usual remainder of {TOKENS % STEP}" in found["ELASTIC-03 start-3"].message
    )
    names = ("ELASTIC-03 start-2", "ELASTIC-03 start-3", "SHARD-01 repeated-tokens", "SHARD-01 lost-tokens")
    assert {found[name].outcome for name in names} == {"pass"}


@pytest.mark.parametrize(
    ("fault", "name", "words"),
    [
        ({"shift": 600, "samples": TOKENS}, "start-3", "may stem from any resume"),
        ({"shift": 1024, "redone": 4}, None, "pass --samples N"),
        ({"shift": -500, "samples": TOKENS}, "start-2", "repeats"),
        ({"shift": -500, "ended": False}, "start-2", "repeats"),
        ({"shift": -12 * STEP, "ended": False}, "start-2", "repeats"),
        ({"reshuffled": True, "samples": TOKENS}, "start-3", "loses"),
    ],
    ids=[
        "loss",
        "loss with no count",
        "repeat",
        "repeat in an endless job",
        "from the start",
        "as many of each",
    ],
)
def test_a_resize_that_loses_or_repeats_tokens(fault, name, words):
    made = job(DOCUMENTS, **fault)
    assert built.failures(made) == ({f"ELASTIC-03 {name}"} if name else set())
    verdict = built.verdicts(made)[f"ELASTIC-03 {name or 'start-3'}"]
    assert verdict.outcome != "pass"
    assert words in verdict.message


@pytest.mark.parametrize("seed", range(10))
def test_duplicate_documents_accuse_no_resize(seed):
    rng = random.Random(seed)
    copies = [rng.choices(range(1, 999), k=rng.randint(50, 700)) for _ in range(rng.randint(1, 4))]
    documents = built.shuffled(DOCUMENTS + copies * 2, seed)
    for options in ({"samples": sum(map(len, documents))}, {}, {"ended": False}):
        assert built.failures(job(documents, **options)) == set()


def test_a_packer_that_drops_a_hundredth_of_the_tokens():
    def audit_data(documents):
        epoch = Epoch("epoch 0", [packed(documents[rank::2][:198], rank) for rank in (0, 1)], 2)
        alone = packed(documents)
        alone = replace(alone, traits=replace(alone.traits, torch=True))
        options = Options(samples=TOKENS // STEP * STEP)
        return AuditData(runs=[[epoch]], baseline=alone, identified=False, options=options)

    assert "CORE-01 lost-tokens" in built.failures(audit_data([each[: len(each) - 1] for each in DOCUMENTS]))
    assert built.failures(audit_data(DOCUMENTS)) <= {"SHARD-03"}


@pytest.mark.parametrize(
    ("rows", "tokens"),
    [
        ([[1, 7, 7, 7, 2, 3], [4, 5, 6, 7, 7, 7]], 12),
        ([[1, 2, 3, 0, 0, 0], [4, 5, 6, 7, 8, 0]], 8),
        ([[1, 9, 2, 9, 9, 9]] * 3 + [[4, 5, 6, 7, 8, 9]], 18),
    ],
    ids=["spaces in code", "padding", "padding by the separator"],
)
def test_padding_is_told_from_text_with_no_mask(rows, tokens):
    assert TokenRuns(".")(np.array(rows))[0] == tokens


def tokenize(row):
    return [zlib.crc32(word.encode()) % 50_000 + 1 for word in re.findall(r"\w+|\W", row["text"])] + [0]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("late", "words"), [(0, None), (3, "loses"), (-1, "repeats")])
def test_the_pretraining_example_from_two_ranks_to_three_to_one(tmp_path, late, words):
    """The second start loads the loader's state of `late` steps after the model's."""
    spec = importlib.util.spec_from_file_location("pretrain", ROOT / "examples/pretrain.py")
    spec.loader.exec_module(example := importlib.util.module_from_spec(spec))
    library, total = Path(json.__file__).parents[1], 0
    for suffix, package in ("parquet", "json"), ("jsonl.gz", "tomllib"), ("tar", "html"):
        text = "".join(file.read_text() for file in sorted((library / package).glob("*.py")))[:40_000]
        rows = [{"id": n, "text": part} for n, part in enumerate(text.split("\n\n"))]
        write(tmp_path / f"text.{suffix}", rows)
        total += sum(len(tokenize(row)) for row in rows)

    def pretraining(rank, world_size):
        weights = {"*.parquet": 5, "*.gz": 3, "*.tar": 2}
        sizes = {"length": 128, "batch_size": 2, "num_workers": 0}
        loader = example.make_loader(weights, tokenize, **sizes, seed=0, endless=False)
        if world_size != 2:
            torch.load(f"model{world_size}")
            loader.load_state_dict(json.loads(Path(f"state{world_size}").read_text()))
        following = {2: 3, 3: 1}.get(world_size)
        for step, _ in enumerate(loader, 1):
            train()
            if following and not rank and step == 10:
                torch.save(following, f"model{following}")
            if following and not rank and step == 10 + late * (world_size == 2):
                Path(f"state{following}").write_text(json.dumps(loader.state_dict()))
            if following and step == 13:
                break
        loader.shutdown()

    for ranks in (2, 3, 1):
        start_together(tmp_path, pretraining, ranks, tokens="input_ids", samples=total)
    if words:
        assert set(found := verdicts(tmp_path)) == {"ELASTIC-03"}
        assert words in found["ELASTIC-03"]
    else:
        assert verdicts(tmp_path) == {}
        assert set(verdicts(tmp_path, "not_run")) <= {"CORE-04", "SEED-03", "SEED-05", "SHARD-08", "SHARD-11"}
        assert f"each of the epoch's {total:,} tokens comes once" in verdicts(tmp_path, "pass")["ELASTIC-03"]
