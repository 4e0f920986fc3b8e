"""An exception that cannot be rebuilt from its args comes out of a worker as a TypeError, with no message."""

import subprocess

import grain


def load(index):
    raise subprocess.CalledProcessError(returncode=22, cmd="fetch shard-7")


if __name__ == "__main__":
    dataset = grain.MapDataset.range(4).map(load).to_iter_dataset()
    try:
        list(dataset.mp_prefetch(grain.MultiprocessingOptions(1)))
    except Exception as error:
        if "shard-7" not in str(error):
            print(f"FAULT: the consumer got {error!r}")
