"""An operator works on groups of 64 samples, so finished ones wait for a slow one in their group."""

import itertools
import json
import tempfile
import time
from pathlib import Path

from zephon import Dataset, Pipeline, StaticMixtureWorkSource


def pipeline(size=48, seed=0):
    folder = Path(tempfile.mkdtemp())
    (folder / "0.jsonl").write_text("".join(f"{json.dumps({'id': number})}\n" for number in range(size)))
    options = {"seed": seed, "shuffle_within_shard": True, "exhausted_policy": "redistribute"}
    dataset = Dataset.from_path("data", str(folder))
    return Pipeline(StaticMixtureWorkSource([dataset], {"data": 1.0}, chunk_size=1, **options))


def slow_at_the_tenth(sample):
    if next(calls) == 10:
        time.sleep(3)
    return sample


calls, records = itertools.count(), iter(pipeline().map_transform(slow_at_the_tenth, parallelism=1))
started = time.monotonic()
next(records)
if next(calls) > 10:
    print(f"FAULT: the first sample came only after the slow tenth, {time.monotonic() - started:.0f} s later")
records.close()
