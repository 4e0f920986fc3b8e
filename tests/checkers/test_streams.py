from loaderproof import Promises
from loaderproof._checkers import contents, randomness, streams, workers
from loaderproof._scenarios.core import Held, Holding, Payloads, PayloadSeen
from loaderproof._scenarios.mp import HeldBack, SlowLaterItem, Stalled
from loaderproof._scenarios.seed import GeneratorsSeen
from tests.checkers.built import history, said, sample

UP, DOWN = list(range(12)), list(range(12))[::-1]
MIXED = UP[1::2] + UP[::2]


def drew(id, *draws, **fields):
    return sample(id, random=list(draws), **fields)


def test_same_order_sees_another_batch_and_a_missing_one():
    base = history([[[0, 1], [2]]])
    assert said(streams.same_order(base, base, "again")) is None
    assert "step 0 held 0 instead of 0 and 1" in said(
        streams.same_order(base, history([[[0], [1, 2]]]), "again")
    )
    assert "step 1 held nothing" in said(streams.same_order(base, history([[[0, 1]]]), "again"))


def test_draws_are_compared_by_sample():
    base = history([[drew(0, 1, 2, 3), drew(1, 4, 5, 6)]])
    assert (
        said(streams.same_random_numbers(base, history([[drew(1, 4, 5, 6), drew(0, 1, 2, 3)]]), "again"))
        is None
    )
    changed = history([[drew(0, 1, 2, 3), drew(1, 4, 9, 6)]])
    assert "from numpy for sample 1" in said(streams.same_random_numbers(base, changed, "again"))


def test_what_a_repeat_does_not_keep_is_not_demanded():
    up, down = history([UP]), history([DOWN])
    assert said(streams.same_where_repeatable(up, down, down, "changed")) is None
    assert said(streams.same_where_repeatable(up, up, down, "changed")) is not None


def test_orders_agree_only_beyond_chance():
    assert streams.alike(UP, [*UP, 99])
    assert not streams.alike(UP[:5], UP[:5])
    assert said(streams.new_order_each_epoch(history([UP], [DOWN], [MIXED]))) is None
    assert "epoch 2 has the order of epoch 0" in said(
        streams.new_order_each_epoch(history([UP], [DOWN], [UP]))
    )


def test_other_order_between_seeds_and_epochs():
    seven, eight = history([UP], [DOWN], seed=7), history([DOWN], [MIXED], seed=8)
    assert said(streams.other_order(seven, eight)) is None
    assert "seed 8, epoch 0 has the order of seed 7, epoch 1" in said(
        streams.other_order(seven, eight, same_epoch=False)
    )


def test_shares_must_change_not_just_their_order():
    assert "same 2 samples" in said(streams.new_shard_each_epoch(history([[0, 1], [2, 3]], [[1, 0], [3, 2]])))
    assert said(streams.new_shard_each_epoch(history([[0, 1], [2, 3]], [[0, 2], [1, 3]]))) is None


def test_shards_are_compared_by_permutation_and_by_sequence():
    same_moves = history([MIXED, [100 + each for each in MIXED]])
    assert "alike" in said(streams.own_shuffle_in_each_shard(same_moves))
    assert said(streams.own_shuffle_in_each_shard(history([MIXED, DOWN]))) is None
    assert said(streams.own_sequence_in_each_shard(same_moves)) is None
    two_workers = history([[sample(each, pid=pid) for each in UP for pid in (7, 8)]])
    assert "(rank 0, worker 0) and (rank 0, worker 1)" in said(
        streams.own_sequence_in_each_shard(two_workers)
    )


def test_a_repeated_draw_names_who_shares_it():
    first = drew(0, 1, 2, 3)
    assert said(randomness.distinct_random_numbers(history([[first, drew(1, 3, 1, 2)]]))) is None
    assert said(randomness.distinct_random_numbers(history([[first], [first]]))) is None  # padding
    for run, words in [
        (history([[first, drew(1, 4, 2, 5, pid=9)]]), "two workers got the same random numbers from numpy"),
        (
            history([[first], [drew(1, 1, 2, 3)]]),
            "ranks 0 and 1 got the same random numbers from random, numpy and torch",
        ),
        (history([[first]], [[first]]), "epochs 0 and 1"),
    ]:
        assert words in said(randomness.distinct_random_numbers(run))


def test_workers_are_counted_and_may_be_replaced():
    def run(*pids, **settings):
        return history([[sample(0, pid=pid, thread=pid) for pid in pids]], workers=2, **settings)

    assert said(workers.work_in_the_workers(run(7, 8, 7, 8))) is None
    assert said(workers.work_in_the_workers(run(7, 8, 7, 8, 9, 10, 9, 10))) is None
    assert "1 process did" in said(workers.work_in_the_workers(run(7, 7)))
    assert "3 processes did" in said(workers.work_in_the_workers(run(7, 8, 9, 7, 8, 9)))
    assert "consumer's own" in said(workers.work_in_the_workers(run(1, 7)))
    assert not workers.workers_ran(run(1, 1))
    for turns in [(7, 8), (7, 8, 9, 7, 8, 9)]:
        samples = [sample(0, pid=1, thread=thread) for thread in turns]
        threads = history([samples], workers=2, promises=Promises(worker_kind="thread"))
        assert said(workers.work_in_the_workers(threads)) is None


def test_read_ahead_is_held_to_the_stated_bound_and_to_half_the_data():
    def found(ahead, stated):
        stall = Stalled(3, 3 + ahead)
        return said(
            workers.bounded_read_ahead(history(size=100, extra=[stall], promises=Promises(read_ahead=stated)))
        )

    assert [found(4, 4), found(50, None)] == [None, None]
    assert "states at most 4" in found(5, 4)
    assert "of 100 were read" in found(51, 1000)


def test_findings_that_the_rank_recorded():
    held = Held("later", 5, [[3]])
    assert "1 of 5 held batches" in said(
        contents.unchanged_while_held(history(scenario=Holding(), extra=[held]))
    )
    payload = PayloadSeen(0, {"p": "a tuple"}, {"p": "a list"})
    assert "came as a list" in said(contents.faithful_payloads(history(scenario=Payloads(), extra=[payload])))
    late = history(scenario=SlowLaterItem(), extra=[HeldBack([100], [])])
    assert "100 was held back" in said(workers.prompt_handover(late))
    moved = history(extra=[GeneratorsSeen("step 1", ["torch"])])
    assert "state of torch had changed" in said(randomness.untouched_generators(moved))
