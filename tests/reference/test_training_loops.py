"""Resumes as training loops make them: with their own epochs, peeks, folders and checkpoint formats."""

import contextlib
import warnings

import pytest
import torch.distributed.checkpoint as dcp
from hypothesis import given
from hypothesis import strategies as st

from dataloader2 import from_dataset
from dataloader2.datapipes.iter import FileLister, IterableWrapper
from dataloader2.error import StateError
from tests.reference.helpers import Through, epoch_of, loader_of, numbers, on_ranks, quick, take, with_draws

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

STEPS = 6


def graph(seekable=True):
    pipe = numbers(STEPS).shuffle().sharding_filter().map(with_draws)
    return pipe if seekable else Through(pipe)


def epochs(count, seekable=True):
    with loader_of(graph(seekable)) as loader:
        return [list(loader) for _ in range(count)]


@quick
@given(st.integers(0, 2), st.integers(0, STEPS + 1), st.booleans(), st.booleans())
def test_a_loop_that_names_its_epochs_resumes_from_any_step(epoch, steps, rounds_up, seekable):
    with loader_of(graph(seekable)) as loader:
        seen = [item for _ in range(epoch) for item in loader] + take(iter(loader), steps)
        state = loader.state_dict(include_graph=False)
    # Some loops save their epoch, and some divide the steps so far by those of an epoch.
    start = len(seen) // STEPS if rounds_up else epoch
    with loader_of(graph(seekable), state=state) as loader:
        for number in range(start, 4):
            loader.set_epoch(number)
            seen += loader
    assert seen == [item for each in epochs(4, seekable) for item in each]


@pytest.mark.parametrize("workers", [0, 2])
def test_set_epoch_gives_any_epoch_at_any_time(workers):
    with loader_of(graph(), workers) as loader:
        expected = [list(loader) for _ in range(4)]
    with loader_of(graph(), workers) as loader:
        for epoch in 2, 2, 0, 1:
            loader.set_epoch(epoch)
            assert list(loader) == expected[epoch]
        items = iter(loader)  # a framework may announce the epoch after it has asked for the iterator
        loader.set_epoch(0)
        assert (list(items), list(loader)) == (expected[0], expected[1])


@pytest.mark.parametrize(("epoch", "error"), [(-1, ValueError), (2**32, ValueError), (1.0, TypeError)])
def test_set_epoch_refuses_what_is_no_epoch(epoch, error):
    with pytest.raises(error):
        loader_of(graph()).set_epoch(epoch)


def state_at(steps, pipe, workers=0):
    with loader_of(pipe, workers) as loader:
        take(iter(loader), steps)
        return loader.state_dict(include_graph=False)


@pytest.mark.parametrize("seekable", [True, False])
def test_a_peek_after_loading_warns_unless_set_epoch_undoes_it(seekable):
    state, expected = state_at(2, graph(seekable)), epochs(2, seekable)
    with loader_of(graph(seekable), state=state) as loader:
        next(iter(loader))
        with pytest.warns(UserWarning, match=r"peek.*set_epoch\(0\)"):
            assert list(loader) == expected[1]
    with loader_of(graph(seekable), state=state) as loader:
        next(iter(loader))
        loader.set_epoch(0)
        assert list(loader) == expected[0][2:]


def test_naming_the_next_epoch_after_a_state_from_mid_epoch_warns():
    with loader_of(graph(), state=state_at(2, graph())) as loader:
        loader.set_epoch(1)
        with pytest.warns(UserWarning, match="left at step 2"):
            list(loader)


FOLDER_CHANGES = {
    "gained": lambda folder: (folder / "99.txt").touch(),
    "lost": lambda folder: (folder / "39.txt").unlink(),
    "renamed": lambda folder: (folder / "38.txt").rename(folder / "77.txt"),
}
LISTERS = {
    "FileLister": lambda folder: FileLister(str(folder)),
    "list_files": lambda folder: IterableWrapper([str(folder)]).list_files(),
    "fsspec": lambda folder: IterableWrapper([f"file://{folder}"]).list_files_by_fsspec(),
}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for number in range(10, 40):
        (folder / f"{number}.txt").touch()
    return folder


@pytest.mark.parametrize(("lister", "workers"), [("FileLister", 0), ("list_files", 2), ("fsspec", 0)])
@pytest.mark.parametrize("change", FOLDER_CHANGES)
def test_a_folder_that_changed_is_refused_in_mid_epoch_only(folder, lister, workers, change):
    pipe = LISTERS[lister](folder).sharding_filter()
    state = state_at(3, pipe, workers)
    FOLDER_CHANGES[change](folder)
    with loader_of(pipe, workers, state=state) as loader, pytest.raises(StateError, match=r"folder.*changed"):
        next(iter(loader))
    with loader_of(pipe, workers, state=state) as loader, warnings.catch_warnings(action="ignore"):
        loader.set_epoch(1)
        assert len(list(loader)) == len(list(folder.iterdir()))


def test_a_folder_that_only_moved_or_gained_a_file_that_is_filtered_out_resumes(folder):
    def texts(root):
        return FileLister(str(root)).filter(lambda name: name.endswith(".txt")).sharding_filter()

    state = state_at(3, texts(folder))
    moved = folder.rename(folder.with_name("My Drive"))
    (moved / "0.log").touch()
    assert len(epoch_of(texts(moved), state=state)) == 27


def test_a_renamed_subfolder_is_refused(folder):
    (folder.parent / "a.txt").touch()
    pipe = FileLister(str(folder.parent), recursive=True).sharding_filter()
    state = state_at(1, pipe)
    folder.rename(folder.with_name("other"))
    with pytest.raises(StateError, match="folder"):
        epoch_of(pipe, state=state)


def test_other_data_of_the_same_length_is_refused():
    names = [f"sample {n}" for n in range(50)]
    state = state_at(3, IterableWrapper(names).shuffle().sharding_filter())
    with pytest.raises(StateError, match="other data than when the state was saved"):
        epoch_of(IterableWrapper(names[::-1]).shuffle().sharding_filter(), state=state)


@pytest.mark.parametrize(("uneven", "steps"), [("keep", [1, 4, 99]), ("drop", [2, 2, 2])])
@pytest.mark.parametrize("ranks_after", [3, 2])
def test_distributed_checkpoint_keeps_the_steps_of_all_ranks(tmp_path, uneven, steps, ranks_after):
    pipe = numbers(36).shuffle().sharding_filter().map(lambda n: n)

    def save(rank):
        with loader_of(pipe, 0, uneven) as loader:
            seen = take(iter(loader), steps[rank])
            dcp.save({"loader": loader}, checkpoint_id=tmp_path / "first")
        return seen

    def load(rank):
        with loader_of(pipe, 2, uneven, seed=None) as loader:
            dcp.load({"loader": loader}, checkpoint_id=tmp_path / "first")
            dcp.save({"loader": loader}, checkpoint_id=tmp_path / "again")  # before any step
        with loader_of(pipe, 2, uneven, seed=None) as loader:
            dcp.load({"loader": loader}, checkpoint_id=tmp_path / "again")
            return list(loader)

    with warnings.catch_warnings(action="ignore"):
        shards = on_ranks(3, save) + on_ranks(ranks_after, load)
    assert sorted(n for shard in shards for n in shard) == list(range(36))


def test_distributed_checkpoint_works_in_one_process(tmp_path):
    with warnings.catch_warnings(action="ignore"), loader_of(graph()) as first, loader_of(graph()) as second:
        take(rest := iter(first), 2)
        dcp.save({"loader": first}, checkpoint_id=tmp_path)
        dcp.load({"loader": second}, checkpoint_id=tmp_path)
        assert list(second) == list(rest)


@pytest.mark.parametrize(("uneven", "warns"), [("keep", True), ("drop", False)])
def test_one_state_for_ranks_that_need_not_be_in_step_warns(uneven, warns):
    pipe = numbers(12).sharding_filter()

    def save(rank):
        with loader_of(pipe, 0, uneven) as loader:
            take(iter(loader), 2)
            return loader.state_dict(include_graph=False)

    state = on_ranks(2, save)[0]
    with pytest.warns(UserWarning, match="list of all ranks") if warns else contextlib.nullcontext():
        assert epoch_of(pipe, state=state) == list(range(4, 12))


@pytest.mark.parametrize("own_keys", [False, True])
def test_loaders_that_are_not_distributed_need_a_key_each_in_a_distributed_checkpoint(tmp_path, own_keys):
    def run(rank):
        first, second = (from_dataset(range(9), None, True, distributed=False) for _ in range(2))
        key = f"loader{rank * own_keys}"
        take(rest := iter(first), 4)
        with warnings.catch_warnings(record=True, action="always") as caught:
            dcp.save({key: first}, checkpoint_id=tmp_path)
            dcp.load({key: second}, checkpoint_id=tmp_path)
            return list(second) == list(rest), any("under its own key" in str(w.message) for w in caught)

    with warnings.catch_warnings(action="ignore"):
        assert sorted(on_ranks(2, run)) == [(own_keys, not own_keys), (True, False)]
