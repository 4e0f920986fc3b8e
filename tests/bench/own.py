"""What a user brings to `bench`: a workload, and a loader whose fault is chosen by the batch size."""

import os
import threading
from dataclasses import replace

import numpy as np

from loaderproof import Adapter, Promises, load_adapter
from loaderproof_bench import Workload
from loaderproof_bench.controls import Slower

HEALTHY, RAISES, DIES, HANGS, LOSES, CORRUPTS, ENDLESS = range(2, 9)


class Scaled(Workload):
    description = "ones, times a number in a file"
    period = 1

    def prepare(self):
        (self.folder / "factor").write_text("3")

    def transform(self, sample):
        return {"id": sample["id"], "x": np.ones(4) * int((self.folder / "factor").read_text())}


class Reader:
    def __init__(self, setup):
        self.setup = setup

    def epoch(self, number):
        fault = size = self.setup.batch_size
        samples = [self.setup.transform(sample) for sample in self.setup.source]
        for start in range(0, len(samples), size):
            batch = samples[start : start + size]
            if start == 2 * size:
                if fault == RAISES:
                    raise OSError("the disk is gone")
                if fault == DIES:
                    os._exit(9)
                if fault == HANGS:
                    threading.Event().wait()
                if fault == LOSES:
                    batch.pop()
                if fault == CORRUPTS:
                    batch[0]["x"] *= 0
                while fault == ENDLESS:
                    yield batch
            yield batch

    def close(self):
        pass


class Moody(Adapter):
    name = "moody"

    def promises(self, setup):
        return Promises(worker_kind="thread")

    def open(self, setup, states=None):
        return Reader(setup)


class Steady(Adapter):
    """The reference's default recipe alone, with each call of the transform made `factor` times as long."""

    name, factor = "mine", 1.0

    def __init__(self):
        self.reference = load_adapter("reference")

    def promises(self, setup):
        return Promises(features=["collate"])

    def open(self, setup, states=None):
        return self.reference.open(replace(setup, transform=Slower(setup.transform, self.factor)))


class SlowedDown(Steady):
    factor = 1.3
