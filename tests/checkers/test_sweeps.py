from itertools import combinations

import pytest

from loaderproof._suite import large, sweeps


@pytest.mark.parametrize("sweep", [sweeps.ONE_RANK, sweeps.SEVERAL_RANKS])
def test_sweep_covers_every_pair_of_settings(sweep):
    grid = [each for each in sweep if each.size in sweeps.SIZES and not each.files]
    for first, second in combinations(("size", "ranks", "workers", "batch_size", "shuffle"), 2):
        pairs = {(getattr(each, first), getattr(each, second)) for each in grid}
        assert len(pairs) == len({a for a, _ in pairs}) * len({b for _, b in pairs}), (first, second)


STRETCHED = {"ranks": 8, "workers": 8, "batch_size": 1024, "samples": 2**16}


@pytest.mark.parametrize("pair", list(combinations(STRETCHED, 2)))
def test_the_large_jobs_stretch_each_pair_of_dimensions_together(pair):
    jobs = [job.dimensions() for job in large.ONE_RANK + large.SEVERAL_RANKS]
    assert any(all(job[name] >= STRETCHED[name] for name in pair) for job in jobs)
