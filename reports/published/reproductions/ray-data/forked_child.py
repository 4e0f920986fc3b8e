"""A batch is a view of the object store, whose memory is used again while a forked child still holds it."""

import os
import time

import numpy as np
import ray


def transform(row):
    return {"values": np.full(200_000, row["id"] + 1, np.uint8)}


if __name__ == "__main__":
    ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False)
    (split,) = ray.data.range(32, override_num_blocks=4).map(transform).streaming_split(1)
    batches = iter(split.iter_batches(batch_size=1))
    held = next(batches)["values"]
    expected, (wait, go) = held.copy(), os.pipe()
    if (child := os.fork()) == 0:
        os.read(wait, 1)
        os._exit(int(not np.array_equal(held, expected)))
    del held
    for _ in batches:
        pass
    other = []
    for _ in range(10):  # Ray frees the batch's memory a while later
        time.sleep(1)
        other += [ray.put(np.zeros(size, np.uint8)) for size in (150_000, 1_000_000) for _ in range(10)]
    os.write(go, b".")
    if os.waitpid(child, 0)[1]:
        print("FAULT: a batch that a forked child held has changed, or can no longer be read")
