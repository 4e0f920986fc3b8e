"""The table of docs/dataloader.md: `python -m tests.dropin.speed [ROUNDS]`.

Unlike `loaderproof bench`, it times a whole epoch with the start and the end of the workers.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import dataloader2
from loaderproof_bench._workloads.lookup import BUILT_IN

LOADERS = torch.utils.data.DataLoader, dataloader2.DataLoader
ROWS = [
    ("tokens", 48_000, False, {}),
    ("tokens", 48_000, True, {}),
    ("tokens", 48_000, False, {"persistent_workers": True}),
    ("large", 5120, False, {}),
    ("large", 5120, True, {}),
    ("records", 6000, False, {}),
    ("distributed", 4000, False, {}),
    ("skewed", 2400, False, {}),
    ("jpeg", 320, False, {}),
    ("latency", 480, False, {}),
]


class Samples(torch.utils.data.Dataset):
    def __init__(self, workload, size, tensors):
        self.transform, self.size, self.tensors = workload.transform, size, tensors

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        sample = self.transform({"id": index})
        if not self.tensors:
            return sample
        return {
            key: torch.from_numpy(each) if type(each) is np.ndarray else each for key, each in sample.items()
        }


def seconds(loader_class, dataset, batch_size, options):
    """It reads a value from every page of a batch, since mapping them is part of the cost."""
    began, steps = time.perf_counter(), 0
    for batch in (loader := loader_class(dataset, batch_size, num_workers=2, **options)):
        steps += 1
        for value in batch.values():
            if isinstance(value, torch.Tensor):
                value.numpy().reshape(-1)[:: 4096 // value.itemsize].copy()
    assert steps == len(loader)
    del loader
    return time.perf_counter() - began


def main(rounds):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for name, size, tensors, options in ROWS:
            (workload := BUILT_IN[name](Path(folder))).prepare()
            dataset = Samples(workload, size, tensors)
            dataset[0]  # what a workload keeps in memory is made before the clock starts
            times = [
                [seconds(each, dataset, workload.batch_size, options) for each in LOADERS]
                for _ in range(rounds)
            ]
            theirs, ours = map(statistics.median, zip(*times, strict=True))
            each_round = ", ".join(f"{one / other:.2f}" for one, other in times)
            label = f"{name}{', as tensors' * tensors} {options or ''}"
            print(
                f"{label:40} torch {size / theirs:7,.0f} samples/s  {theirs / ours:.2f}x ({each_round})",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
