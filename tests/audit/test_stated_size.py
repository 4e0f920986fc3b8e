"""What `--samples` shows that would otherwise pass for the usual remainder."""

import pytest
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, get_worker_info

from tests.audit.test_everyday_jobs import DATA, fit, watched
from tests.audit.watched import assert_finds, start


class Halves(IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return ({"id": id} for id in range(get_worker_info().id, self.size, 2))


@pytest.mark.parametrize(
    ("size", "drop_last", "expected"),
    [(80, False, {"MP-01": "20 of the 100"}), (100, False, {}), (100, True, {})],
)
def test_one_rank_that_keeps_its_short_batches_has_no_remainder(tmp_path, size, drop_last, expected):
    watched(tmp_path, lambda: fit(DataLoader(Halves(size), 16, num_workers=2, drop_last=drop_last)))
    assert_finds(tmp_path, expected, samples=100)


@pytest.mark.parametrize(("stated", "expected"), [(104, {"SHARD-01": "holds only 100"}), (100, {})])
def test_a_dataset_that_is_too_short(tmp_path, stated, expected):
    def job(rank, world_size):
        fit(
            DataLoader(DATA, 12, sampler=DistributedSampler(DATA, world_size, rank), drop_last=True), epochs=1
        )

    start(tmp_path, job)
    assert_finds(tmp_path, expected, samples=stated)
