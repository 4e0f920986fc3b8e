"""A state is accepted after the data has grown by a file, and the resume then repeats or loses samples."""

import json
import tempfile
from itertools import islice
from pathlib import Path

from zephon import Dataset, Pipeline, StaticMixtureWorkSource


def pipeline(size):
    folder = Path(tempfile.mkdtemp())
    for number in range(size):
        (folder / f"{number:02}.jsonl").write_text(json.dumps({"id": number}) + "\n")
    options = {"seed": 7, "shuffle_shards": True, "exhausted_policy": "redistribute"}
    dataset = Dataset.from_path("data", str(folder))
    work = StaticMixtureWorkSource([dataset], {"data": 1.0}, chunk_size=1, **options)
    return Pipeline(work).options(runner="inline", canonical_replicas=6)


first, second = pipeline(23), pipeline(24)
records = iter(first)
seen = [record.payload["id"] for record in islice(records, 12)]
second.restore(first.checkpoint())
seen += [record.payload["id"] for record in second]
if sorted(seen) not in (list(range(23)), list(range(24))):
    print(f"FAULT: with no error, {len(seen)} samples came, of which {len(set(seen))} were distinct")
