"""If a worker process exits, with code 0 or 1, the pipeline neither replaces it nor raises."""

import functools
import json
import os
import tempfile
import threading
import time
from pathlib import Path

from zephon import Dataset, Pipeline, StaticMixtureWorkSource


def leave(note, code, sample):
    note.touch()
    os._exit(code)


def read(folder, note, code):
    dataset = Dataset.from_path("data", str(folder))
    work = StaticMixtureWorkSource([dataset], {"data": 1.0}, chunk_size=1, exhausted_policy="redistribute")
    transform = functools.partial(leave, note, code)
    list(
        Pipeline(work).fetch_parallelism(1).map_transform(transform, parallelism=2).options(runner="process")
    )


if __name__ == "__main__":
    folder, notes = Path(tempfile.mkdtemp()), Path(tempfile.mkdtemp())
    (folder / "0.jsonl").write_text("".join(f"{json.dumps({'id': number})}\n" for number in range(24)))
    readers = []
    for code in (0, 1):
        readers.append(threading.Thread(target=read, args=(folder, note := notes / str(code), code)))
        readers[-1].start()
        while readers[-1].is_alive() and not note.exists():
            time.sleep(0.1)
    time.sleep(70)
    if all(reader.is_alive() for reader in readers):
        print("FAULT: 70 s after a worker had exited, neither pipeline had delivered or raised", flush=True)
    os._exit(1)
