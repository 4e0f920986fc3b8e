"""If a worker process exits with code 0, the pipeline neither replaces it nor raises."""

import json
import os
import signal
import tempfile
from pathlib import Path

from zephon import Dataset, Pipeline, StaticMixtureWorkSource


def leave(sample):
    os.kill(os.getppid(), signal.SIGUSR1)
    os._exit(0)


def hung(*_):
    print("FAULT: 40 s after a worker had exited, the pipeline had neither delivered nor raised", flush=True)
    os._exit(1)


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, hung)
    signal.signal(signal.SIGUSR1, lambda *_: signal.alarm(40))
    folder = Path(tempfile.mkdtemp())
    (folder / "0.jsonl").write_text("".join(f"{json.dumps({'id': number})}\n" for number in range(24)))
    dataset = Dataset.from_path("data", str(folder))
    work = StaticMixtureWorkSource([dataset], {"data": 1.0}, chunk_size=1, exhausted_policy="redistribute")
    list(Pipeline(work).fetch_parallelism(1).map_transform(leave, parallelism=2).options(runner="process"))
