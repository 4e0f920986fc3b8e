"""What a row times and which recipe it keeps, on a made-up clock."""

from collections import deque
from pathlib import Path
from types import SimpleNamespace

import pytest

from loaderproof import Promises
from loaderproof_bench._measure.plan import Configuration, Plan
from loaderproof_bench._measure.row import Candidate, Row
from loaderproof_bench._remote import round as timing
from loaderproof_bench._remote.consumer import Consumer
from loaderproof_bench._workloads.synthetic import Tokens


@pytest.mark.parametrize("held_back", [0, 4])
def test_batches_that_a_loader_holds_back_do_not_come_free(held_back, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def one_batch_a_second():
        made = deque()
        for start in range(0, 64, 2):
            clock.now += 1
            made.append([{"id": start}, {"id": start + 1}])
            if len(made) > held_back:
                yield made.popleft()
        yield from made

    scenario = timing.Round(workload="", data=Path(), size=64, batch_size=2, workers=2)
    consumer = Consumer({"id": 0}, "id", 64, batched=True)
    timed = scenario._timed_epoch(one_batch_a_second(), consumer, opened=0.0)
    assert (timed["steps"], consumer.samples) == (32, 64)
    assert timed["samples"] / (timed["end"] - timed["start"]) == 2


class ThreadsOrProcesses(Row):
    def __init__(self, rates):
        harness = SimpleNamespace(description={"version": ""}, promises=self.promises)
        plan = Plan(targets=[], out=Path(), rounds=1, round_seconds=1)
        super().__init__(
            Candidate("both", harness), "tuned", Configuration("tokens", Tokens, 1, 2, 16), plan, Path()
        )
        self.rates = rates

    @staticmethod
    def promises(scenario):
        kind = "process" if "processes" in (scenario.feature or "") else "thread"
        return Promises(features=["tuned", "processes"], worker_kind=kind)

    def _run(self, scenario):
        seconds = scenario.size / self.rates[self.promises(scenario).worker_kind]
        return [{"first_batch": 0.0, "warm_up": seconds / 4, "start": seconds / 4, "end": seconds}], {}


@pytest.mark.parametrize(
    ("rates", "kind"),
    [({"thread": 9000, "process": 2000}, "threads"), ({"thread": 2000, "process": 9000}, "processes")],
)
def test_a_library_with_threads_and_processes_is_timed_on_the_faster(rates, kind):
    (row := ThreadsOrProcesses(rates)).calibrate()
    assert (row.measurement.kind, row.measurement.status) == (kind, "not_run")
    assert 0.7 < 0.75 * row.round.size / max(rates.values()) < 1.42


@pytest.mark.parametrize(("rate", "runs"), [(100, 1), (100_000, 3)])
def test_a_trial_of_the_right_size_counts_as_the_first_round(rate, runs):
    row = Backlogged({"thread": rate})
    row.candidate.harness.promises = lambda _: Promises(features=["tuned"])
    sizes, run = [], row._run
    row._run = lambda scenario: sizes.append((scenario.size, scenario.second_epoch)) or run(scenario)
    row.plan.rounds = 7
    row.calibrate()
    row.measure(0)
    assert [second for _, second in sizes] == [None] * runs
    assert row.measurement.rounds["samples_per_second"] == pytest.approx([rate])
    assert 0.75 * row.round.size / rate > 0.7


class Backlogged(ThreadsOrProcesses):
    """Once `held_up`, its consumer waits in the warm-up until 1,000 samples are made."""

    held_up = False

    def _run(self, scenario):
        seconds = scenario.size / self.rates["thread"]
        start = max(seconds / 4, min(1000 / self.rates["thread"], 0.99 * seconds) * self.held_up)
        timing = {"first_batch": 0.0, "warm_up": start, "start": start, "end": seconds, "cpu": None}
        return [timing | {"samples": 0.75 * scenario.size, "sample_bytes": 1, "waits": [0, 0]}], {}


def test_a_round_that_was_made_during_its_warm_up_is_not_counted():
    (row := Backlogged({"thread": 800, "process": 1})).calibrate()
    row.measure(0)
    row.held_up = True
    row.measure(1)
    assert row.measurement.rounds["samples_per_second"] == pytest.approx([800, 800])


def test_work_that_fills_a_buffer_behind_a_training_step_is_on_the_clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def all_made_after_the_first():
        for start in range(0, 64, 2):
            clock.now += 31 * (start == 2)
            yield [{"id": start}, {"id": start + 1}]

    def step(batch):
        clock.now += 3

    consumer = Consumer({"id": 0}, "id", 64, batched=True)
    consumer.train = step
    scenario = timing.Round(workload="", data=Path(), size=64, batch_size=2)
    timed = scenario._timed_epoch(all_made_after_the_first(), consumer, opened=0.0)
    assert timed["step_time"] == 3 + 1


class OnCluster(Backlogged):
    """Each epoch spends half a second on scheduling."""

    def _run(self, scenario):
        [timed], memory = super()._run(scenario)
        start = timed["start"] + 0.125
        return [timed | {"warm_up": start, "start": start, "end": timed["end"] + 0.625}], memory


@pytest.mark.parametrize("features", [["tuned"], ["tuned", "processes"]])
def test_a_row_on_a_cluster_is_long_enough_to_hide_the_scheduling(features):
    row = OnCluster({"thread": 100_000})
    row.candidate.harness.promises = lambda _: Promises(features=features, remote_workers=True)
    row.calibrate()
    row.measure(0)
    row.measure(1)
    assert row.measurement.rounds["samples_per_second"][-1] > 75_000
