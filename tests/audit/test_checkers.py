"""The checkers, on audit data that is built by hand."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaderproof._audit.checkers.order import needs_another_seed, needs_more_epochs
from loaderproof._audit.data import FieldDigests
from loaderproof._remote.audit.program import Traced
from tests.audit.built import (
    INDEXED,
    STREAM,
    audit_data,
    epoch,
    failures,
    outcome,
    rank_epoch,
    shuffled,
    verdicts,
)

DATA = range(96)
EVEN, ODD = DATA[::2], DATA[1::2]
REPEATS, LOSS = "SHARD-01 repeats", "SHARD-01 loss"


def twice_by_workers(share):
    return [id for start in range(0, len(share), 4) for id in list(share[start : start + 4]) * 2]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.integers(1, 80), st.integers(1, 5), st.booleans(), st.booleans(), st.integers(1, 80), st.booleans())
def test_no_distributed_sampler_is_accused(size, ranks, drop, identified, kinds, recorded):
    data = [i if identified else i % kinds for i in range(size)]
    runs = []
    for number in (0, 1):
        order = shuffled(data, number)
        total = size // (4 * ranks) * 4 * ranks if drop and size >= 4 * ranks else -(-size // ranks) * ranks
        order = (order * ranks)[:total]
        runs.append(epoch(*(order[rank::ranks] for rank in range(ranks)), number=number))
    made = audit_data(DATA, data=data, identified=identified, runs=[runs, runs])
    assert failures(replace(made, baseline=None, recorded="job") if recorded else made) == set()


@pytest.mark.parametrize("identified", [True, False])
@pytest.mark.parametrize("data", [DATA, None])
def test_repeats_are_placed(identified, data):
    def found(*shards, traits):
        return failures(audit_data(*shards, data=data, traits=traits, identified=identified))

    assert found(DATA, DATA, traits=INDEXED) == {REPEATS}
    assert found(twice_by_workers(EVEN), twice_by_workers(ODD), traits=STREAM) == {"MP-01 repeats"}
    assert found(*[twice_by_workers(DATA)] * 2, traits=STREAM) == {"MP-01 repeats", REPEATS}


def test_duplicates_in_the_data_are_a_fault_only_by_id():
    data = shuffled([*DATA, *range(10)], 0)
    by_id, by_content = (
        audit_data(data[::2], data[1::2], data=data, identified=known) for known in (True, False)
    )
    assert failures(by_id) == failures(replace(by_id, baseline=None)) == {"CORE-01 repeats"}
    assert failures(by_content) == set()
    assert (outcome(by_content, "CORE-01 repeats"), outcome(by_content, REPEATS)) == ("not_run", "pass")
    assert outcome(replace(by_content, baseline=None), REPEATS) == "not_run"
    assert failures(audit_data(data, data, data=data, identified=False)) == {REPEATS}


@pytest.mark.parametrize(("extra", "expected"), [(2, set()), (3, {REPEATS})])
def test_fewer_repeats_than_ranks_are_the_remainder(extra, expected):
    data = range(96 - extra)
    order = [*range(1, 1 + extra), *data]
    assert failures(audit_data(order[::3], order[1::3], order[2::3], data=data)) == expected


def test_copies_that_fill_the_last_batches_are_the_remainder_except_in_evaluation():
    order = [*range(90), *range(6)]
    padded = {"data": range(90), "traits": STREAM}
    assert failures(audit_data(order[::2], order[1::2], **padded)) == set()
    assert failures(audit_data(order[::2], order[1::2], options={"evaluation": True}, **padded)) == {
        "SHARD-05"
    }


def test_workers_that_shuffle_apart_are_not_told_to_split():
    shards = [shuffled(DATA, worker)[worker::2] for worker in (0, 1)]
    turns = [id for start in range(0, 48, 4) for shard in shards for id in shard[start : start + 4]]
    assert (
        "shuffle with one seed" in verdicts(audit_data(turns, data=DATA, traits=STREAM))["MP-01 repeats"].fix
    )


@pytest.mark.parametrize(("lost", "expected"), [(15, set()), (16, {LOSS})])
def test_a_loss_under_a_batch_for_each_rank_and_worker_is_the_remainder(lost, expected):
    assert failures(audit_data(EVEN, ODD, data=range(96 + lost), traits=STREAM)) == expected
    assert failures(audit_data(EVEN, ODD, traits=STREAM, options={"samples": 96 + lost})) == expected


@pytest.mark.parametrize("size", [12, 16, 24])
def test_half_of_a_small_dataset_is_no_remainder(size):
    made = audit_data(range(0, size, 4), range(1, size, 4), data=range(size))
    assert "sharded twice" in verdicts(made)[LOSS].fix


def test_loss_on_one_rank_too_is_not_the_ranks():
    assert failures(audit_data(EVEN, ODD, data=DATA, options={"samples": 200})) == {"CORE-01 loss"}


def test_a_small_loss_on_one_rank_is_no_remainder_if_the_short_batch_is_kept():
    def found(size):
        return failures(audit_data(range(size), data=range(size), traits=STREAM, options={"samples": 99}))

    assert (found(96), found(97)) == (set(), {"CORE-01 loss"})


def test_other_samples_in_each_epoch_are_no_loss():
    assert failures(audit_data(range(100, 148), range(200, 248), data=DATA)) == set()


def test_half_of_a_small_stream_is_no_remainder_if_short_batches_are_kept():
    graph = replace(STREAM, batch_size=None, dataloader2=True)
    halved = audit_data([0, 4, 8], [1, 5, 9], data=range(12), traits=graph)
    assert "divides_itself" in verdicts(halved)[LOSS].fix
    assert failures(audit_data(range(4), range(4, 8), data=range(16), traits=STREAM)) == set()
    global_batch = rank_epoch(range(15), traits=replace(STREAM, batch_size=8))
    for traits in (STREAM, graph):
        assert failures(audit_data(range(4), range(4, 8), baseline=global_batch, traits=traits)) == set()


def test_a_run_on_one_rank_that_gives_only_a_shard_clears_nothing():
    eighths = audit_data(DATA[::8], DATA[1::8], data=DATA[::8])
    assert (failures(eighths), outcome(eighths, LOSS)) == (set(), "not_run")


def test_a_few_batches_of_a_large_dataset_clear_only_ranks_that_split_one_order():
    def cut(*shards, length, **fields):
        traits = replace(INDEXED, order="shuffled", size=10**6)
        return verdicts(audit_data(*shards, traits=traits, ended=False, length=length, **fields))[REPEATS]

    assert cut(EVEN, ODD, data=DATA, length=125_000).outcome == "pass"
    assert "takes 1,056 batches" in cut(DATA[:48], range(500, 548), data=DATA, length=125_000).message
    assert cut(range(5000), range(5000, 10_000), data=range(5000), length=125_000).outcome == "pass"
    assert cut(EVEN, ODD, length=125_000, recorded="job").outcome == "pass"
    assert cut(EVEN, ODD, length=250_000, recorded="job").outcome == "not_run"


@pytest.mark.parametrize("recorded", [None, "job"])
def test_an_augmentation_that_seldom_strikes_makes_no_other_order(recorded):
    def retouched(number):
        keys = [1000 * (number + 1) + id if id % 24 == number else id for id in DATA]
        return epoch(keys[::2], keys[1::2], number=number % 2)

    runs = [[retouched(0), retouched(1)], [retouched(2), retouched(3)]]
    made = audit_data(DATA, runs=runs, identified=False, seeded=True, recorded=recorded)
    assert (failures(made), outcome(made, "SEED-03")) == (set(), "not_run")
    alike = audit_data(EVEN, ODD, data=DATA, identified=False, seeded=True, reseeded=retouched(0))
    assert not needs_more_epochs(alike)
    swapped = [[epoch(DATA), epoch([1, 0, *DATA[2:]], number=1)]] * 2
    assert outcome(replace(made, runs=swapped), "SEED-03") == "pass"


def test_an_endless_stream_may_begin_alike_each_time():
    order = shuffled(DATA, 0)
    seen = {"reseeded": epoch(shuffled(DATA, 1), ended=False), "longer": [epoch(order, ended=False)] * 21}

    def cut(**fields):
        return outcome(audit_data(order, ended=False, seeded=True, **seen, **fields), "SEED-03")

    assert cut() == "not_run"
    assert cut(length=1000) == cut(traits=replace(STREAM, own_set_epoch=True)) == "fail"


def test_content_that_changes_proves_only_what_is_gross():
    other = range(1000, 1096)
    right = audit_data(other[::2], other[1::2], data=DATA, identified=False)
    assert {outcome(right, name) for name in (REPEATS, LOSS, "MP-01 repeats")} == {"not_run"}
    assert failures(audit_data(other[::4], other[1::4], data=DATA, identified=False)) == {LOSS}
    assert failures(audit_data(other, other, data=DATA, identified=False)) == {REPEATS}
    unsharded = verdicts(audit_data(other, range(2000, 2096), data=DATA, identified=False))[REPEATS]
    assert (unsharded.outcome, "as if it were not sharded" in unsharded.message) == ("not_run", True)
    assert "not sharded" not in verdicts(right)[REPEATS].message


def test_random_values_of_few_kinds_are_not_repeats():
    values = [shuffled(range(1000), seed)[0] % 5 for seed in range(192)]
    assert failures(audit_data(values[:48], values[48:96], data=values[96:], identified=False)) == set()


def test_declared_repeats():
    draws = [shuffled(DATA, seed)[0] for seed in range(96)]
    declared = {"with_replacement": True}
    assert failures(audit_data(draws[:48], draws[48:], data=draws, options=declared)) == set()
    assert failures(audit_data(draws, draws, data=draws, options=declared)) == {"SHARD-11"}


@pytest.mark.parametrize(
    ("shards", "expected"),
    [
        ((EVEN, EVEN, ODD, ODD), set()),
        ((EVEN, ODD, EVEN, ODD), set()),
        ((DATA, DATA, DATA, DATA), {REPEATS}),
        ([DATA[rank::4] for rank in range(4)], {REPEATS}),
    ],
)
def test_replicas(shards, expected):
    assert failures(audit_data(*shards, data=DATA, options={"replicas": 2})) == expected


def test_an_endless_stream_is_judged_on_its_first_lap():
    def cut(*shards):
        laps = [(list(share) * 9)[:160] for share in shards]
        return audit_data(*laps, data=list(DATA) * 3, traits=STREAM, ended=False, options={"max_batches": 40})

    right = cut(EVEN, ODD)
    assert failures(right) == set()
    assert [outcome(right, name) for name in (REPEATS, LOSS, "SHARD-03")] == ["pass", "not_run", "not_run"]
    assert failures(cut(DATA, DATA)) == {REPEATS, "SHARD-11"}
    assert failures(cut(twice_by_workers(EVEN), twice_by_workers(ODD))) == {"MP-01 repeats", "SHARD-11"}


def test_steps_and_len():
    assert failures(audit_data(DATA[:40], DATA[40:], data=DATA)) == {"SHARD-03"}
    assert failures(audit_data(EVEN, ODD, data=DATA, length=24)) == {"SHARD-08"}
    assert failures(audit_data(DATA, data=DATA, length=23)) == {"CORE-06"}
    assert failures(audit_data(EVEN, ODD, data=DATA, length=12)) == set()
    keeps_the_remainder = {"baseline": rank_epoch(range(97), length=24)}
    assert failures(audit_data(EVEN, ODD, length=12, **keeps_the_remainder)) == set()
    assert failures(audit_data(EVEN, ODD, length=24, **keeps_the_remainder)) == {"SHARD-08", "CORE-06"}


def test_a_spent_second_epoch_is_one_finding():
    run = [epoch(EVEN, ODD), epoch([], [], number=1)]
    assert failures(audit_data(DATA, data=DATA, runs=[run, run])) == {"CORE-04"}


def test_nothing_is_judged_of_an_empty_loader():
    assert {verdict.outcome for verdict in verdicts(audit_data([], [], data=[])).values()} == {"not_run"}


def test_one_order_is_a_fault_only_in_a_loader_that_shuffles():
    order = shuffled(DATA, 0)
    unknown = audit_data(order, data=DATA, seeded=True)
    assert failures(unknown) == set()
    assert needs_another_seed(unknown)
    assert failures(audit_data(order, data=DATA, traits=replace(INDEXED, order="shuffled"))) == {"SEED-03"}
    random_split = replace(unknown, reseeded=epoch(shuffled(range(200), 1)[:96]))
    assert not needs_more_epochs(random_split)

    by_seed = replace(unknown, reseeded=epoch(shuffled(DATA, 1)))
    assert needs_more_epochs(by_seed)
    assert outcome(by_seed, "SEED-03") == "not_run"
    assert outcome(replace(by_seed, longer=[epoch(order)] * 21), "SEED-03") == "fail"
    assert outcome(replace(by_seed, longer=[epoch(order), epoch(order[::-1])]), "SEED-03") == "pass"


def test_draws_with_replacement_must_change_behind_an_unshuffled_sampler():
    draws = [shuffled(DATA, seed)[0] for seed in range(96)]
    made = audit_data(
        draws,
        traits=replace(INDEXED, order="sequential", set_epoch=("loader.dataset",)),
        options={"with_replacement": True},
    )
    assert "persistent workers" in verdicts(replace(made, further=[[epoch(draws)] * 21]))["SEED-03"].fix


def test_a_tiny_dataset_may_keep_its_order_by_chance():
    tiny = audit_data([2, 0, 1], data=range(3), traits=replace(INDEXED, order="shuffled"))
    assert outcome(tiny, "SEED-03") == outcome(tiny, "SEED-01") == "not_run"
    assert needs_more_epochs(tiny)


@pytest.mark.parametrize(("seeded", "expected"), [(True, "fail"), (False, "not_run")])
def test_another_order_in_the_second_run(seeded, expected):
    runs = [[epoch(shuffled(DATA, 2 * run + number)) for number in (0, 1)] for run in (0, 1)]
    assert outcome(audit_data(DATA, data=DATA, runs=runs, seeded=seeded), "SEED-01") == expected


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (lambda id, position: hash((position, 1)), "fail"),
        (lambda id, position: position, "pass"),
        (lambda id, position: hash((id // 2, 1)), "pass"),
        (lambda id, position: hash((id, position)), "not_run"),
    ],
    ids=["a copied generator", "a counter", "a label that neighbours share", "draws of their own"],
)
def test_draws_in_the_fields_of_a_stream(field, expected):
    def seen(ids, worker, number):
        return FieldDigests(
            0, worker, number, list(ids), {"f": [(8, field(id, at)) for at, id in enumerate(ids)]}
        )

    digests = [seen(EVEN, 0, 0), seen(ODD, 1, 0), seen(DATA, 0, None)]
    assert outcome(audit_data(DATA, data=DATA, traits=STREAM, digests=digests), "SEED-05") == expected


@pytest.mark.parametrize(
    ("value", "replicas", "expected"),
    [
        (lambda rank, number, step: hash((step, number)), 1, "fail"),
        (lambda rank, number, step: hash((step, number)), 2, "pass"),
        (lambda rank, number, step: hash((rank, step, number)), 1, "pass"),
        (lambda rank, number, step: hash((rank, step)), 1, "not_run"),
        (lambda rank, number, step: step == 7, 1, "not_run"),
        (lambda rank, number, step: step, 1, "pass"),
    ],
    ids=["alike", "replicas", "their own", "again each epoch", "seldom", "a counter"],
)
def test_draws_for_one_index(value, replicas, expected):
    traces = [
        Traced(n, 0, {}, {"x": [(8, value(rank, n, step))]}, rank=rank)
        for rank in (0, 1)
        for n in (0, 1)
        for step in range(32)
    ]
    made = audit_data(EVEN, ODD, data=DATA, traces=traces, options={"replicas": replicas})
    assert outcome(made, "SEED-05") == expected
