"""Each worker process gets a copy of a generator that the transform owns, and nothing reseeds it."""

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


class Noise:
    def __init__(self):
        self.generator = random.Random(5)

    def __call__(self, sample):
        return {"noise": self.generator.random()}


def draws(transform, seed):
    noisy = pipeline(seed=seed).fetch_parallelism(1).map_transform(transform, parallelism=1)
    return [record.payload["noise"] for record in noisy.options(runner="process")]


if __name__ == "__main__":
    noise = Noise()
    if draws(noise, seed=0) == draws(noise, seed=1):
        print("FAULT: two passes with different seeds drew the same numbers")
