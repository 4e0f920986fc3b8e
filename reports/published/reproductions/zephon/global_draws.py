"""A transform draws from the caller's generators, which the pipeline's seed and state do not cover."""

import json
import random
import tempfile
from pathlib import Path

from zephon import Dataset, Pipeline, StaticMixtureWorkSource


def pipeline(size=48, seed=0):
    folder = Path(tempfile.mkdtemp())
    (folder / "0.jsonl").write_text("".join(f"{json.dumps({'id': number})}\n" for number in range(size)))
    options = {"seed": seed, "shuffle_within_shard": True, "exhausted_policy": "redistribute"}
    dataset = Dataset.from_path("data", str(folder))
    return Pipeline(StaticMixtureWorkSource([dataset], {"data": 1.0}, chunk_size=1, **options))


def draws():
    return [
        record.payload["noise"] for record in pipeline().map_transform(lambda _: {"noise": random.random()})
    ]


before = random.getstate()
if draws() != draws() and random.getstate() != before:
    print("FAULT: two pipelines with one seed drew different numbers, from the caller's generator")
