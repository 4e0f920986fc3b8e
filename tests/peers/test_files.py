from loaderproof import Setup
from loaderproof._adapters.files import contents, file_sizes, written


def test_each_worker_of_each_rank_gets_as_many_samples_when_they_divide():
    for ranks, workers in [(1, 1), (2, 3), (3, 3), (8, 12), (5, 7)]:
        shards = ranks * workers
        for each in (1, 4, 100):
            sizes = file_sizes(Setup(source=range(shards * each), world_size=ranks, workers=workers))
            assert [sum(sizes[shard::shards]) for shard in range(shards)] == [each] * shards


def test_files_hold_the_source_in_the_order_of_their_names(tmp_path):
    setup = Setup(source=range(30), workdir=tmp_path, file_sizes=(7, 1, *[2] * 11))
    held = dict(contents(setup))
    for path in held:
        open(f"{path}.tar", "w").close()
    in_order = [held[path.removesuffix(".tar")] for path in written(setup, ".tar")]
    assert [len(samples) for samples in in_order] == list(setup.file_sizes)
    assert [sample for samples in in_order for sample in samples] == list(range(30))
