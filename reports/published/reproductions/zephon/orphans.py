"""Worker processes live on after the process that owns them is killed."""

import json
import multiprocessing
import os
import signal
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


def large(sample):
    return {"bytes": bytes(2**20)}


def train(report):
    loading = pipeline(2000).fetch_parallelism(1).map_transform(large, parallelism=2)
    records = iter(loading.options(runner="process"))
    next(records)
    report.send([child.pid for child in multiprocessing.active_children()])
    time.sleep(600)


def alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z " not in stat.read_text()


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    owner = multiprocessing.get_context("fork").Process(target=train, args=(theirs,))
    owner.start()
    workers = ours.recv()
    owner.kill()
    time.sleep(20)
    if left := [pid for pid in workers if alive(pid)]:
        print(f"FAULT: {len(left)} of {len(workers)} workers were alive 20 s after their owner was killed")
    for pid in left:
        os.kill(pid, signal.SIGKILL)
