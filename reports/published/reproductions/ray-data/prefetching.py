"""Rows travel in blocks, and only the size of the object store bounds how far the workers read ahead."""

import tempfile
import time
from pathlib import Path

import ray

SIZE = 20_000

if __name__ == "__main__":
    ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False)
    folder = Path(tempfile.mkdtemp())

    def transform(row):
        if row["id"] == 3:
            time.sleep(3)
            (folder / "slow").touch()
        if row["id"] == SIZE - 1:
            (folder / "last").touch()
        return row

    ray.data.DataContext.get_current().execution_options.preserve_order = True
    rows = iter(ray.data.range(SIZE, override_num_blocks=40).map(transform).streaming_split(1)[0].iter_rows())
    next(rows)
    found = ["row 0 came only after the slow row 3 was done"] if (folder / "slow").exists() else []
    deadline = time.monotonic() + 60
    while not (folder / "last").exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    if (folder / "last").exists():
        found.append(f"the consumer took 1 row, and all {SIZE} were transformed")
    if found:
        print("FAULT:", "; ".join(found))
    rows.close()
