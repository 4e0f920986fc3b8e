"""Open files stay readable, get closed, and stay in their process."""

import gc
import io
import random

import psutil
import pytest

from dataloader2 import DataLoader2
from dataloader2.datapipes.iter import FileLister, IterableWrapper
from dataloader2.datapipes.iter.files import tar
from dataloader2.datapipes.utils import StreamWrapper
from tests.reference.helpers import epoch_of
from tests.reference.pipes.samples import COMPRESS, OneWay, contents, file_of, items, tar_of, zip_of

LARGE = {str(number): random.Random(number).randbytes(1100 << 10) for number in range(4)}
READERS = {
    "tar": lambda files: files.load_from_tar().webdataset().shuffle(),
    "zip": lambda files: files.load_from_zip().shuffle(),
    "gz": lambda files: files.decompress().readlines(),
    "csv": lambda files: files.parse_csv(),
    "json": lambda files: files.parse_json_files(),
}


@pytest.fixture
def descriptors():
    """Counts those opened since the test began, with no collector to close them."""
    process = psutil.Process()
    gc.disable()
    before = process.num_fds()
    yield lambda: process.num_fds() - before
    gc.enable()


@pytest.mark.parametrize("kind", READERS)
def test_descriptors_do_not_pile_up_over_thousands_of_files(tmp_path, kind, descriptors):
    data = {"tar": tar_of({"a.b": b"1"}), "zip": zip_of({"a": b"1"}), "gz": COMPRESS["gz"](b"1")}
    path = tmp_path / f"file.{kind}"
    path.write_bytes(data.get(kind, b"1"))
    # Two names in turn, or webdataset would see one sample.
    (tmp_path / f"other.{kind}").symlink_to(path)
    names = FileLister(str(tmp_path)).cycle(1000)
    kept, counts = [], []
    for item in READERS[kind](names.open_files("b").map(lambda pair: (kept.append(pair), pair)[1])):
        kept.append(item)
        if len(kept) % 101 == 0:
            counts.append(descriptors())
    assert len(kept) == 4000
    assert max(counts) <= 2


@pytest.mark.parametrize(("kind", "pack"), [("tar", tar_of), ("zip", lambda members: zip_of(members, 0))])
def test_large_members_are_read_late_on_any_thread_and_then_let_the_file_go(
    tmp_path, kind, pack, descriptors
):
    (tmp_path / "file").write_bytes(pack(LARGE))
    members = list(getattr(FileLister(str(tmp_path)).open_files("b"), f"load_from_{kind}")())
    assert descriptors() == 1

    def read(pair):
        return b"".join(iter(lambda: pair[1].read(5000), b""))

    assert list(items(*members[::-1]).threadpool_map(read)) == list(LARGE.values())[::-1]
    for _, stream in members:
        stream.close()
    assert descriptors() <= 0


def test_a_pass_that_is_left_or_fails_closes_its_file(corpus, descriptors):
    for _ in FileLister(str(corpus), "*.tar").open_files("b").load_from_tar():
        break
    with pytest.raises(ValueError, match="Cannot read") as kept_with_its_frames:
        list(FileLister(str(corpus), "*.txt").open_files("b").load_from_tar())
    assert descriptors() <= 0, kept_with_its_frames


def test_a_huge_member_of_a_stream_can_be_read_only_in_its_turn(monkeypatch):
    monkeypatch.setattr(tar, "_SMALL_SEQUENTIAL_MEMBER", 1000)
    data = COMPRESS["gz"](tar_of(LARGE), 1)
    members = file_of(data, kind=OneWay).load_from_tar()
    assert [content for _, content in contents(members)] == list(LARGE.values())
    with pytest.raises(io.UnsupportedOperation, match="before asking for the next"):
        contents(list(members))
    assert contents(list(file_of(data).load_from_tar()))[0] == ("f/0", LARGE["0"])


def test_a_stream_may_give_a_byte_at_a_time_but_a_zip_must_seek():
    data = COMPRESS["bz2"](tar_of({"a": b"1"}))
    assert contents(file_of(data, kind=lambda data: OneWay(data, 1)).load_from_tar()) == [("f/a", b"1")]
    assert contents(file_of(data, kind=OneWay).load_from_bz2().load_from_tar()) == [("f/a", b"1")]
    with pytest.raises(io.UnsupportedOperation, match="simplecache"):
        list(file_of(zip_of({}), kind=OneWay).load_from_zip())


@pytest.mark.parametrize("dispatched", [False, True])
@pytest.mark.parametrize(
    "opening",
    [
        lambda names: names.open_files("b"),
        lambda names: names.open_files_by_fsspec("rb"),
        lambda names: names.open_files("b").load_from_tar().webdataset(),
    ],
)
def test_an_open_file_does_not_leave_its_process(corpus, opening, dispatched):
    files = opening(FileLister(str(corpus), "0.tar"))
    graph = files.sharding_round_robin_dispatch().map(str) if dispatched else files.sharding_filter()
    with pytest.raises(TypeError, match=r"open file \S+0\.tar\S* cannot be sent .* \.read_from_stream\(\)"):
        epoch_of(graph, 1)


def test_a_users_stream_in_memory_does():
    graph = items(b"1").sharding_filter().map(lambda data: ("f", StreamWrapper(io.BytesIO(data))))
    assert contents(epoch_of(graph, 1)) == [("f", b"1")]


@pytest.mark.parametrize("mode", ["r", "rb"])
def test_a_file_that_the_graph_holds_goes_to_no_worker_and_into_no_state(corpus, mode):
    with open(corpus / "0.txt", mode) as file:
        for graph in IterableWrapper(file, deepcopy=False), items(("name", file)).readlines():
            with pytest.raises(TypeError, match=r"0\.txt, which cannot go to a worker.* \S+open_files"):
                epoch_of(graph.sharding_filter(), 2)
            with pytest.raises(TypeError, match=r"0\.txt, which cannot go into a state.* \S+open_files"):
                DataLoader2(graph).state_dict()
            assert DataLoader2(graph).state_dict(include_graph=False)


def test_a_cache_refuses_open_files(corpus):
    with pytest.raises(TypeError, match="Read it before the cache"):
        list(FileLister(str(corpus), "*.tar").open_files("b").load_from_tar().in_memory_cache())
