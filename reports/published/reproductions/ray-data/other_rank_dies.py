"""If the reader of one split dies, the reader of the other waits for it at the next epoch, without end."""

import os

import ray

ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False)


@ray.remote(num_cpus=0, max_retries=0)
def read(split, *, dies=False):
    for _ in range(2):
        for _ in split.iter_rows():
            if dies:
                os._exit(1)


mine, other = ray.data.range(24, override_num_blocks=4).streaming_split(2, equal=True)
survivor = read.remote(mine)
try:
    ray.get(read.remote(other, dies=True))
except ray.exceptions.WorkerCrashedError:
    if not ray.wait([survivor], timeout=30)[0]:
        print("FAULT: 30 s after one reader had died, the other had neither finished nor raised")
