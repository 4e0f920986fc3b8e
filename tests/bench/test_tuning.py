"""A tuned recipe delivers what the default one does."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from loaderproof import Setup, load_adapter
from loaderproof._adapters.tuning import TransformGroup
from loaderproof_bench._workloads.base import Indices
from loaderproof_bench._workloads.lookup import BUILT_IN


@pytest.mark.parametrize("name", ["torch", "torch-datapipe", "reference"])
@pytest.mark.parametrize(
    ("workload", "batch_size"), [("records", None), ("tokens", 3), ("large", 3), ("tokens-tensors", 3)]
)
def test_tuned_gives_the_default_batches(name, workload, batch_size):
    transform = BUILT_IN[workload](Path()).transform
    plain = Setup(source=Indices(8), transform=transform, batch_size=batch_size, collate=bool(batch_size))

    def epoch(setup):
        reader = load_adapter(name).open(setup)
        batches = [{key: np.array(np.asarray(batch[key])) for key in batch} for batch in reader.epoch(0)]
        reader.close()
        return batches

    expected = epoch(plain)
    assert len(expected) == (3 if batch_size else 8)
    np.testing.assert_equal(epoch(replace(plain, tuned=True)), expected)


def test_threads_are_in_flight_together_and_keep_the_order():
    together = threading.Barrier(4, timeout=60)

    def transform(sample):
        together.wait()
        return -sample

    group = TransformGroup(Setup(source=[], transform=transform, tuned=True, threads=4))
    assert group(range(8)) == [-index for index in range(8)]
