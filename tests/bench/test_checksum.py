"""The consumer and the checksum together accept every honest epoch and no spoiled one."""

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

from loaderproof._adapters.tuning import stack_arrays
from loaderproof_bench._measure.checksum import checksum_fault
from loaderproof_bench._remote.consumer import Consumer, Misread, content_of, sample_bytes
from loaderproof_bench._workloads.lookup import BUILT_IN
from loaderproof_bench._workloads.synthetic import Large, Records, Skewed

SIZE = 8
SHAPES = {
    "unbatched": lambda samples: samples,
    "lists": lambda samples: [samples[:4], samples[4:]],
    "arrays": lambda samples: [stack_arrays(samples[:4]), stack_arrays(samples[4:])],
    "tensors": lambda samples: [default_collate(samples[:4]), default_collate(samples[4:])],
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    BUILT_IN["jpeg"](folder).prepare()
    return folder


def samples_of(workload, ids):
    return [workload.transform({"id": index}) for index in ids]


def fault_of(workload, batches, batched=True):
    honest = samples_of(workload, range(min(workload.period or 1, SIZE)))
    consumer = Consumer(honest[0], workload.key, SIZE, batched=batched)
    steps = consumer.consume(iter(batches))
    contents = workload.period and [content_of(sample, workload.key) for sample in honest]
    return checksum_fault([consumer.seen], [steps], consumer.content, contents)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "text"])
def test_only_a_whole_epoch_passes(name, shape, data):
    workload = BUILT_IN[name](data)

    def fault(ids):
        return fault_of(workload, SHAPES[shape](samples_of(workload, ids)), shape != "unbatched")

    assert fault([7, 0, 3, 1, 2, 4, 6, 5]) is None
    assert fault([0, 1, 2, 3, 4, 5, 7]) == "1 of 8 samples never came (the first is 6)"
    assert fault([0, 1, 2, 3, 4, 5, 6, 7, 2]) == "1 of 8 samples came more than once (the first is 2)"


def test_one_overwritten_page_is_seen(data):
    batches = SHAPES["arrays"](samples_of(Large(data), range(SIZE)))
    batches[1]["image"][2].reshape(-1)[50_000:51_024] = 0
    assert "the values read from the arrays sum to" in fault_of(Large(data), batches)


def test_ranks_must_share_the_samples_and_keep_equal_steps():
    even, odd = bytes([1, 0, 1, 0]), bytes([0, 1, 0, 1])
    assert checksum_fault([even, odd], [2, 2], 0.0, None) is None
    assert checksum_fault([even, odd], [2, 1], 0.0, None) == "the ranks made unequal numbers of steps: [2, 1]"
    assert "never came" in checksum_fault([even, even], [2, 2], 0.0, None)


def test_contents_repeat_with_their_period():
    assert checksum_fault([bytes([1] * 5)], [5], 2 * 1 + 2 * 10 + 100, [1, 10, 100]) is None


@pytest.mark.parametrize("record", [None, {"label": 1}, {"id": SIZE}, {"id": "1"}])
@pytest.mark.parametrize("before", [0, 1])
def test_a_foreign_record_is_named(record, before, data):
    with pytest.raises(Misread, match="is not made of the workload's samples"):
        fault_of(Records(data), [*samples_of(Records(data), range(before)), record], batched=False)


def test_the_loaders_own_error_is_not_taken_for_a_misread(data):
    def records():
        yield {"id": 0}
        raise KeyError("the loader's")

    with pytest.raises(KeyError):
        fault_of(Records(data), records(), batched=False)


@pytest.mark.parametrize("most", [0, 1, 16, 17, 18, 40])
def test_the_consumer_takes_no_more_than_it_is_asked_to(most):
    records, consumer = iter([{"id": i} for i in range(50)]), Consumer({"id": 0}, "id", 50, batched=False)
    assert consumer.consume(records, most) == consumer.samples == most
    assert next(records) == {"id": most}


def test_bytes_of_a_sample():
    assert sample_bytes({"id": 1, "text": "abc", "a": np.zeros(5, np.int16), "t": torch.zeros(2)}) == 29


def test_slow_samples_are_one_in_a_hundred_and_fall_on_every_worker():
    slow = [index for index in range(10_000) if Skewed.is_slow(index)]
    assert [index // 100 for index in slow] == list(range(100))
    assert {index % 8 for index in slow} == set(range(8))
