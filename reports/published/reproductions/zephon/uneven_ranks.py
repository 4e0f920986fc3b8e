"""If the samples do not divide over the ranks, nothing makes the ranks take equal steps."""

import json
import tempfile
from pathlib import Path

from zephon import Dataset, Pipeline, StaticMixtureWorkSource

folder = Path(tempfile.mkdtemp())
(folder / "0.jsonl").write_text("".join(f"{json.dumps({'id': number})}\n" for number in range(23)))
shared = {"world_size": 2, "aggregate_dir": tempfile.mkdtemp(), "run_id": "steps"}


def steps(rank):
    dataset = Dataset.from_path("data", str(folder))
    work = StaticMixtureWorkSource([dataset], {"data": 1.0}, chunk_size=1, exhausted_policy="redistribute")
    return sum(1 for _ in Pipeline(work).options(global_rank=rank, **shared))


if len(set(taken := [steps(0), steps(1)])) > 1:
    print(f"FAULT: the two ranks took {taken} steps")
