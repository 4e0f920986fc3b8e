"""Nothing makes the ranks take equal steps when a filter removes more on one of them."""

import json
import tempfile
from pathlib import Path

from zephon import Dataset, Pipeline, StaticMixtureWorkSource


def pipeline(size=48, seed=0):
    folder = Path(tempfile.mkdtemp())
    (folder / "0.jsonl").write_text("".join(f"{json.dumps({'id': number})}\n" for number in range(size)))
    options = {"seed": seed, "shuffle_within_shard": True, "exhausted_policy": "redistribute"}
    dataset = Dataset.from_path("data", str(folder))
    return Pipeline(StaticMixtureWorkSource([dataset], {"data": 1.0}, chunk_size=1, **options))


def steps(rank):
    kept = pipeline(60).map_transform(lambda sample: sample if sample["id"] < 21 else None)
    return sum(1 for _ in kept.options(world_size=2, global_rank=rank, **shared))


shared = {"aggregate_dir": tempfile.mkdtemp(), "run_id": "steps"}
if len(set(taken := [steps(0), steps(1)])) > 1:
    print(f"FAULT: the two ranks took {taken} steps")
