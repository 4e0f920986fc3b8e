"""From a worker process, an exception arrives as WorkerCrashed, and cannot be caught by its own type."""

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


def corrupt(sample):
    raise KeyError("a corrupt sample")


if __name__ == "__main__":
    try:
        list(pipeline().fetch_parallelism(1).map_transform(corrupt, parallelism=1).options(runner="process"))
    except KeyError:
        pass
    except Exception as error:
        print(f"FAULT: a transform raised KeyError, and the consumer got {type(error).__name__}")
