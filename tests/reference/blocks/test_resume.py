"""Block pipelines through resumes, resizes and changes of workers, checked token by token."""

import json
import os
import random
from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataloader2 import DataLoader2, InProcessReadingService, MultiProcessingReadingService
from dataloader2._executors.blocks.schedule import RowSchedule
from dataloader2._plan.block_resume import fitted
from dataloader2._plan.blocks import plan_blocks
from dataloader2._state.blocks import Cursor, Identity, Rule, SourceState
from dataloader2.datapipes.iter import FileLister, IterableWrapper, Mixture, RowReader
from dataloader2.datapipes.iter.rows import reader
from dataloader2.datapipes.utils import collate_packed
from dataloader2.error import StateError
from tests.reference.blocks.corpora import PER_DOCUMENT, documents, flat, plain, run, tokenize, write
from tests.reference.helpers import InMain, Through, loader_of, numbers, on_ranks, quick, take, with_draws

SOURCES = {"a": "jsonl.gz", "b": "parquet", "c": "tar"}
WEIGHTS = {"a": 5, "b": 3, "c": 2}
ROWS = {name: documents(1000 * number, 120) for number, name in enumerate(SOURCES)}
TOKENS = sorted(token for rows in ROWS.values() for row in rows for token in tokenize(row))
LENGTH, BATCH, PAD = 32, 2, -1


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


def write_corpus(folder):
    for name, suffix in SOURCES.items():
        write(folder / name / f"0.{suffix}", ROWS[name][:100])
        write(folder / name / f"1.{suffix}", ROWS[name][100:])
    return folder


def mixed(folder, on_exhausted="continue", weights=WEIGHTS, by="tokens"):
    sources = {name: RowReader(folder / name / "*", shuffle=True, block_bytes=4000) for name in weights}
    return Mixture(sources, weights, by=by, on_exhausted=on_exhausted).map(tokenize)


def packed(folder, *args, batch=BATCH, **options):
    return mixed(folder, *args, **options).pack(LENGTH).batch(batch, drop_last=True).collate(collate_packed)


def shares(tokens):
    counts = Counter("abc"[token // PER_DOCUMENT // 1000] for token in tokens)
    return {name: count / len(tokens) for name, count in counts.items()}


class Pairs(Through):
    """A user's stateful pipe."""

    restartable = True

    def __iter__(self):
        items = iter(self.source)
        while pair := list(islice(items, 2)):
            yield [token for item in pair for token in item]


def files(folder):
    names = FileLister(str(folder / "c")).shuffle().shard_blocks(1)
    samples = (
        names.open_files(mode="b").load_from_tar().map(lambda pair: (pair[0], pair[1].read())).webdataset()
    )
    return samples.map(lambda row: tokenize({**row, "__key__": row["__key__"].rpartition("/")[2]}))


# Each pipeline with the tokens that it holds. None drops a partial batch or row.
PIPELINES = {
    "concat": (lambda folder: mixed(folder).pack(LENGTH, pad_id=PAD).batch(3), TOKENS),
    "best fit": (lambda folder: mixed(folder).pack(LENGTH, strategy="best_fit", pad_id=PAD).batch(3), TOKENS),
    "by samples": (lambda folder: mixed(folder, by="samples").pack(LENGTH, pad_id=PAD).prefetch(5), TOKENS),
    "buckets": (lambda folder: mixed(folder).shuffle(buffer_size=9).max_token_bucketize(500), TOKENS),
    "own pipe": (lambda folder: Pairs(mixed(folder)).batch(2), TOKENS),
    "files": (lambda folder: files(folder).bucketbatch(2), [t for row in ROWS["c"] for t in tokenize(row)]),
    "filter and flatmap": (
        lambda _: (
            numbers(300)
            .global_shuffle()
            .shard_blocks(7)
            .filter(lambda n: n % 3 > 0)
            .flatmap(lambda n: [n] * (n % 4))
            .batch(4)
        ),
        [n for n in range(300) if n % 3 for _ in range(n % 4)],
    ),
}

IN_CI = ("concat", "filter and flatmap")


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=[] if name in IN_CI and not seed else pytest.mark.exhaustive)
        for name in PIPELINES
        for seed in range(4)
    ],
)
def test_any_sequence_of_resizes_delivers_every_token_once(corpus, name, seed):
    generator, (make, tokens) = random.Random(f"{name} {seed}"), PIPELINES[name]
    seen, state = [], None
    for last, world_size in zip([0, 0, 0, 1], generator.sample([1, 2, 3, 4], 4), strict=True):
        steps = None if last else generator.randrange(1, 8)
        ranks, state, _ = run(
            lambda: make(corpus), world_size, generator.randrange(3), state=state, steps=steps, uneven="pad"
        )
        assert max(map(len, ranks)) - min(map(len, ranks)) <= last
        seen += ranks
    assert sorted(token for token in flat(seen) if token != PAD) == tokens


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in IN_CI else pytest.mark.exhaustive) for n in PIPELINES]
)
def test_neither_workers_nor_a_resume_change_the_stream(corpus, name):
    def make():
        return PIPELINES[name][0](corpus)

    (whole,), _, progress = run(make, 1)
    (head,), state, _ = run(make, 1, 3, steps=len(whole) // 3)
    (rest,), _, after = run(make, 1, 2, state=state)
    assert (head + rest, after) == (whole, progress)


@pytest.mark.filterwarnings("ignore:This epoch was empty")
def test_a_resume_is_exact_at_every_step_with_random_numbers(corpus):
    graph = (
        numbers(40)
        .shuffle()
        .shard_blocks(6)
        .map(with_draws)
        .filter(lambda x: x[1] < 0.8)
        .batch(3)
        .map(with_draws)
        .prefetch(3)
    )
    with loader_of(graph) as loader:
        steps, states = zip(*((step, loader.state_dict()) for step in loader), strict=True)
        second = list(loader)
    assert len({draws for _, *draws in steps for draws in draws}) == 3 * len(steps)
    for done, state in enumerate(states, 1):
        with loader_of(graph, done % 2, state=state) as loader:
            assert [list(loader), list(loader)] == [list(steps[done:]), second]


@pytest.mark.exhaustive
def test_ranks_resume_exactly_while_they_share_out_the_last_batches(corpus):
    def make():
        return files(corpus).batch(2)  # two files of 100 and 20 samples, for three ranks

    whole, *_ = run(make, 3)
    assert [len(steps) for steps in whole] == [20] * 3
    head, state, _ = run(make, 3, 1, steps=9)
    rest, *_ = run(make, 3, state=state)
    assert [a + b for a, b in zip(head, rest, strict=True)] == whole


def test_the_remainder_is_small_and_reported(corpus, caplog):
    seen, state = [], None
    for world_size, steps in (2, 9), (1, 11), (3, None):
        ranks, state, progress = run(lambda: packed(corpus), world_size, state=state, steps=steps)
        assert len(set(map(len, ranks))) == 1
        seen += flat(ranks)
    assert len(set(seen)) == len(seen) == sum(source.tokens for source in progress.values())
    assert set(seen) <= set(TOKENS)
    assert (
        0
        < len(TOKENS) - len(seen)
        == sum(s.dropped_tokens for s in progress.values())
        < 2 * 3 * BATCH * LENGTH
    )
    assert [source.passes for source in progress.values()] == [1, 1, 1]
    run(lambda: packed(corpus), 1)
    assert f"dropped {len(TOKENS) % (BATCH * LENGTH)} tokens" in caplog.text


def test_shares_hold_in_every_window_and_passes_are_new_shuffles(corpus):
    (steps,), _, progress = run(lambda: packed(corpus, "repeat"), 1, 2, steps=600)
    for start in range(0, 550, 7):
        expected = {
            name: pytest.approx(weight / 10, abs=2 * LENGTH / 3200) for name, weight in WEIGHTS.items()
        }
        assert shares(flat(steps[start : start + 50])) == expected
    own = [token for token in TOKENS if token < 1000 * PER_DOCUMENT]
    given = [token for token in flat(steps) if token <= own[-1]]
    first, second = given[: len(own)], given[len(own) : 2 * len(own)]
    assert sorted(first) == sorted(second) == own
    assert first != second
    assert progress["a"].tokens == len(given)
    assert progress["a"].passes == pytest.approx(len(given) / len(own), abs=0.3)


@pytest.mark.parametrize("ranks", [2, 3, 7, 64])
@pytest.mark.parametrize("weights", [(0.5, 0.5), (0.6, 0.3, 0.1), (0.618, 0.382), (0.41, 0.013, 0.3, 0.277)])
def test_the_errors_of_ranks_do_not_add_up(weights, ranks):
    schedules = [RowSchedule(weights, rank, ranks) for rank in range(ranks)]
    rows = np.array([[schedule.source_of(row) for schedule in schedules] for row in range(600)])
    for number, weight in enumerate(weights):
        lead = np.cumsum((rows == number).sum(1) - weight * ranks)
        assert np.ptp(lead) <= (1 if weight == min(weights) else len(weights) - 1) + 1e-6
        assert (rows == number).mean(0) == pytest.approx(weight, abs=0.04)


def test_three_ranks_keep_the_shares_of_long_documents_and_resume_exactly():
    def make():
        sources = {
            name: numbers(9 * (n + 3)).shard_blocks(3).map(lambda k, n=n: [n * 10**7 + k] * (50 + 7 * k))
            for n, name in enumerate(WEIGHTS)
        }
        return Mixture(sources, WEIGHTS, by="tokens", on_exhausted="repeat").pack(LENGTH).batch(BATCH)

    whole, *_ = run(make, 3, steps=60)
    steps = [flat(list(step)) for step in zip(*whole, strict=True)]
    for start in range(45):
        tokens = flat(steps[start : start + 16])
        assert shares(tokens) == pytest.approx({"a": 0.5, "b": 0.3, "c": 0.2}, abs=LENGTH / len(tokens))
    head, state, _ = run(make, 3, steps=23)
    rest, *_ = run(make, 3, state=state, steps=37)
    assert [a + b for a, b in zip(head, rest, strict=True)] == whole


def test_shares_of_samples_and_a_stop_for_one_source():
    sources = {"short": numbers(30).shard_blocks(4), "long": numbers(5).shard_blocks(2).map(lambda n: -1 - n)}
    graph = Mixture(
        sources, {"short": 1, "long": 3}, by="samples", on_exhausted={"short": "stop", "long": "repeat"}
    )
    for world_size in 1, 2:
        ranks, _, progress = run(lambda: graph, world_size, uneven="pad")
        assert sorted(n for n in flat(ranks) if n >= 0) == list(range(30))
        assert progress["long"].samples == pytest.approx(90, abs=3 * world_size)
    assert [n for n in graph if n >= 0] == list(range(30))  # without a loader


def test_weights_sources_and_batch_size_change_without_repeats(corpus):
    seen, state = [], None
    for weights, batch in ({"a": 1, "b": 1}, 2), ({"c": 3, "a": 1, "b": 0}, 3), ({"b": 9, "c": 1}, 1):
        ranks, state, _ = run(lambda: packed(corpus, weights=weights, batch=batch), 1, state=state, steps=30)  # noqa: B023
        total = sum(weights.values())
        assert shares(flat(ranks)) == pytest.approx({n: w / total for n, w in weights.items() if w}, abs=0.04)
        seen += ranks
    ranks, *_ = run(lambda: mixed(corpus).pack(7, pad_id=PAD), 1, state=state)
    assert sorted(token for token in flat(seen + ranks) if token != PAD) == TOKENS


def test_the_work_and_the_state_of_a_resume_do_not_grow(corpus):
    sizes, calls = [], []
    graph = Mixture({"n": numbers(500).shard_blocks(10)}, {"n": 1}, by="samples", on_exhausted="repeat")
    graph = graph.map(lambda n: calls.append(n) or [n] * (n % 9)).pack(100).batch(2)
    for steps in 3, 300:
        _, state, _ = run(lambda: graph, 1, steps=steps)
        calls.clear()
        run(lambda: graph, 1, state=state, steps=1)
        assert len(calls) <= 70
        sizes.append(len(json.dumps(state)))
    assert sizes[1] < sizes[0] + 20 < 1000


@settings(quick, max_examples=100)
@given(st.integers(1, 12), st.lists(st.lists(st.integers(0, 40), min_size=1, max_size=5), max_size=5))
def test_dealing_gives_every_item_of_every_pass_once(blocks, segments):
    """Each block has three items, and each rank of each segment delivers any number of them."""
    state = SourceState("s", 0, Identity("", "", "", blocks), Rule(on_exhausted="repeat"), (Cursor(),))
    seen = []

    def items(rank):
        opened = state.open_blocks(rank)
        return ((block, k) for block in state.queue(rank) for k in range(opened.get(block, (0,))[0], 3))

    for counts in segments:
        state, cursors = state.dealt_again(len(counts), state.rule), []
        for rank, count in enumerate(counts):
            seen += (mine := take(items(rank), count))
            block, k = mine[-1] if mine else (-1, 2)
            cursors.append(Cursor(block + 1) if k == 2 else Cursor(block, k + 1))
        state = SourceState.from_json(
            json.loads(json.dumps(replace(state, cursors=tuple(cursors)).to_json()))
        )
    state = state.dealt_again(2, Rule(on_exhausted="continue"))
    everything = [(block, k) for block in range(max(1, state.begun) * blocks) for k in range(3)]
    assert sorted([*seen, *items(0), *items(1)]) == everything


def test_changed_files_are_noticed_and_moved_ones_are_not(tmp_path):
    def make(folder):
        pattern = str(folder / "a" / "*")
        return Mixture({pattern: RowReader(pattern)}, {pattern: 1}, by="samples", on_exhausted="stop").map(
            len
        )

    (old := tmp_path / "old").mkdir()
    path = write(old / "a" / "0.jsonl", ROWS["a"])
    _, state, _ = run(lambda: make(old), 1, steps=20)
    path = old.rename(new := tmp_path / "new") / "a" / path.name
    assert len(run(lambda: make(new), 1, state=state)[0][0]) == 100
    os.utime(path, (1, 1))
    assert len(run(lambda: make(new), 1, state=state)[0][0]) == 100
    _, state, _ = run(lambda: make(new), 1, steps=20)
    path.write_bytes(path.read_bytes().replace(b'"id": 99', b'"id": 98'))
    with pytest.raises(StateError, match="has changed"):
        loader_of(make(new), state=state)
    write(old.parent / "a" / "0.jsonl", ROWS["b"])
    with pytest.raises(StateError, match="with other data in their place"):
        loader_of(make(tmp_path), state=state)


@pytest.mark.parametrize("small", [True, False], ids=["small enough to compare", "too large"])
def test_an_edit_that_keeps_a_files_size_and_ends_is_refused(tmp_path, monkeypatch, small):
    monkeypatch.setattr(reader, "_CHECKED_BYTES", 10**9 * small)
    path = write(tmp_path / "a.jsonl", documents(0, 900))
    os.utime(path, (1, 1))
    with loader_of(RowReader(path)) as loader:
        take(iter(loader), 5)
        state = loader.state_dict(include_graph=True)
    if not small:
        path.touch()
        assert len(list(loader_of(RowReader(path, check_mtime=False), state=state))) == 895
    path.write_bytes(path.read_bytes().replace(b'"id": 450', b'"id": 451'))
    for resume in lambda: loader_of(RowReader(path), state=state), lambda: DataLoader2.from_state(state):
        with pytest.raises(StateError, match="has changed" if small else "check_mtime=False"):
            resume()


def test_a_saved_graph_looks_at_its_files_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths, states = [write(tmp_path / f"{n}.jsonl", ROWS["a"][:9]) for n in range(2)], []
    for graph in RowReader("*.jsonl"), IterableWrapper(paths).shard_blocks(1):
        with DataLoader2(graph) as loader:
            next(iter(loader))
            states.append(loader.state_dict())
    monkeypatch.chdir("/")
    assert [len(list(DataLoader2.from_state(state))) for state in states] == [17, 1]
    write(paths[1], ROWS["a"][:8])
    for state in states:
        with pytest.raises(StateError, match="has changed"):
            DataLoader2.from_state(state)


def test_another_tokeniser_graph_or_step_is_refused(corpus):
    _, state, _ = run(lambda: packed(corpus), 1, steps=5)
    with pytest.raises(StateError, match="is not what it was"):
        run(lambda: mixed(corpus).map(lambda tokens: tokens[::-1]).pack(LENGTH), 1, state=state)
    for other in mixed(corpus).shuffle().pack(LENGTH), mixed(corpus), numbers(9).sharding_filter():
        with pytest.raises(StateError, match="of another graph"):
            loader_of(other, state=state)


def test_ranks_with_other_files_or_a_failure_all_raise(corpus):
    def job(rank):
        errors = []
        for graph in (
            numbers(20 + rank).shard_blocks(2),
            numbers(20).shard_blocks(2).map(lambda n: 1 / (n - 15)),
        ):
            with pytest.raises(Exception, match=r"different files|division by zero") as caught:
                list(loader_of(graph, rank, "drop"))
            errors.append(caught.type.__name__)
        return errors

    assert on_ranks(2, job) == [["ShardingError", "RankError"], ["ShardingError", "ZeroDivisionError"]]


@pytest.mark.exhaustive
def test_replicas_of_a_model_get_the_same_batches(corpus):
    import torch.distributed as dist

    from examples.pretrain import make_loader

    def job(rank):
        group = [dist.new_group([0, 2]), dist.new_group([1, 3])][rank % 2]
        weights = {corpus / name / "*": weight for name, weight in WEIGHTS.items()}
        options = {"length": LENGTH, "batch_size": BATCH, "seed": 0, "endless": False, "process_group": group}
        with make_loader(weights, tokenize, num_workers=rank // 2, **options) as loader:
            return flat([plain(batch) for batch in loader])

    ranks = on_ranks(4, job)
    assert (ranks[0], ranks[2]) == (ranks[1], ranks[3])
    assert len(TOKENS) - 4 * BATCH * LENGTH < len({*ranks[0], *ranks[2]}) == len(ranks[0] + ranks[2])


def test_ctrl_c_and_a_prefetch_thread_lose_nothing(corpus):
    interrupts = [KeyboardInterrupt]

    def interrupted(batch):
        if 13 in batch and interrupts:
            raise interrupts.pop()
        return batch

    with loader_of(numbers(30).shard_blocks(4).batch(3).map(interrupted), 2) as loader:
        steps, seen = iter(loader), []
        with pytest.raises(KeyboardInterrupt):
            seen.extend(steps)
        assert flat([list(step) for step in [*seen, *steps]]) == list(range(30))
    with DataLoader2(numbers(30).shard_blocks(4), None, InProcessReadingService(9)) as loader:
        head, state = take(iter(loader), 5), loader.state_dict()
    assert head + list(DataLoader2.from_state(state)) == list(range(30))


@pytest.mark.exhaustive
def test_spawned_workers_give_the_same_stream(corpus):
    with DataLoader2(packed(corpus), None, MultiProcessingReadingService(1, "spawn")) as loader:
        loader.seed(7)
        assert [[plain(batch) for batch in loader]] == run(lambda: packed(corpus), 1)[0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (Through, "Through would begin anew with every block"),
        (lambda pipe: pipe.enumerate(), "Enumerator would begin anew"),
        (lambda pipe: pipe.sharding_filter(), "a second time"),
        (lambda pipe: pipe.bucketbatch(2, drop_last=True), "drop_last=False"),
        (lambda pipe: pipe.pack(4).shuffle(), "Shuffler follows pack"),
        (lambda pipe: pipe.zip(numbers(3)), "several inputs"),
        (lambda pipe: InMain(pipe).shuffle(), "must stay in the main process"),
        (
            lambda pipe: Mixture(
                {"a": pipe, "b": numbers(3)}, {"a": 1, "b": 1}, by="samples", on_exhausted="stop"
            ),
            "shard_blocks",
        ),
    ],
)
def test_a_graph_that_could_lose_data_is_refused_with_the_fix(build, message):
    with pytest.raises(ValueError, match=message):
        DataLoader2(build(numbers(9).shard_blocks(2)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("workers", [0, 1])
def test_each_epoch_has_another_order_and_reaches_a_pipe_that_counts_epochs(corpus, workers):
    class Stamped(Pairs):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            return ((self.epoch, row["id"]) for row in self.source)

    with loader_of(Stamped(RowReader(corpus / "a" / "*", shuffle=True)), workers) as loader:
        (first, order), (second, other) = (zip(*(loader.set_epoch(n) or loader), strict=True) for n in (0, 1))
    assert ({*first}, {*second}) == ({0}, {1})
    assert sorted(order) == sorted(other) == list(range(120))
    assert order != other


def test_a_list_of_files_is_known_by_its_folders_and_sizes(tmp_path):
    paths = [write(tmp_path / folder / "data.jsonl", ROWS["a"][:3]) for folder in "xy"]
    _, state, _ = run(lambda: IterableWrapper(paths).shard_blocks(1).map(str), 1, steps=1)
    with pytest.raises(StateError, match="has changed"):
        loader_of(IterableWrapper(paths[::-1]).shard_blocks(1).map(str), state=state)
    write(paths[1], ROWS["a"][:4])
    with pytest.raises(StateError, match="has changed"):
        loader_of(IterableWrapper(paths).shard_blocks(1).map(str), state=state)


def test_numpy_weights_give_a_json_state_and_too_few_blocks_a_warning():
    sources = {"a": numbers(4).shard_blocks(9), "b": numbers(9).shard_blocks(1)}
    graph = Mixture(sources, dict.fromkeys("ab", np.float32(1)), by="samples", on_exhausted="continue")
    assert run(lambda: graph, 1, steps=2)[2]["a"].samples == 1
    with pytest.warns(UserWarning, match="'a' has 1 blocks for 2 ranks"):
        fitted(plan_blocks(graph), None, 2)


def test_a_wrong_forecast_makes_no_block_twice():
    seen = set()
    sources = {
        "even": numbers(150).shard_blocks(1).map(lambda n: [n] * 5),
        "erratic": numbers(150).shard_blocks(1).map(lambda n: [1000 + n] * (200 if n % 70 == 20 else 1)),
    }
    mixture = Mixture(sources, {"even": 1, "erratic": 1}, by="tokens", on_exhausted="continue")
    graph = mixture.filter(lambda tokens: tokens[0] not in seen and not seen.add(tokens[0]))
    assert len(run(lambda: graph, 1, 2)[0][0]) == 300


def test_an_empty_source_cannot_repeat():
    empty = numbers(9).shard_blocks(2).filter(lambda n: False)
    graph = Mixture({"none": empty}, {"none": 1}, by="samples", on_exhausted="repeat")
    for items in graph, loader_of(graph):
        with pytest.raises(ValueError, match="'none' should repeat, but it gives nothing"):
            list(items)
