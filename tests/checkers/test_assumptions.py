"""Tests run against a harness that hands out hand-built histories."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from loaderproof import Promises, Unsupported
from loaderproof._harness.errors import NotRun
from loaderproof._history import Breakdown
from loaderproof._history.events import Raised
from loaderproof._probes.batches import on_host, rows
from loaderproof._probes.pacing import SCALE_VARIABLE, scaled
from loaderproof._scenarios.base import Scenario
from loaderproof._session.lookup import cases_of
from loaderproof._suite.cases import Violated
from loaderproof._suite.comparing import ONE_SLOW_WORKER, expect_same_stream
from tests.checkers.built import history

UP, DOWN = history([[0, 1, 2]], size=3), history([[2, 1, 0]], size=3)


class Replay:
    def __init__(self, answer):
        self.run = self.attempt = lambda scenario, repeat=0: answer(scenario)


def test_workers_that_race_are_not_held_to_an_order_that_came_twice():
    racing = Replay(lambda scenario: DOWN if scenario == ONE_SLOW_WORKER else UP)
    expect_same_stream(racing, Scenario(workers=2), DOWN, "changed")
    with pytest.raises(Violated):
        expect_same_stream(racing, Scenario(workers=1), DOWN, "changed")
    with pytest.raises(Violated):
        expect_same_stream(Replay(lambda scenario: UP), Scenario(workers=2), DOWN, "changed")


def test_a_crash_is_a_refusal_of_a_late_group_only_if_an_early_one_works():
    case = cases_of("SHARD-07")[0]
    crash = replace(history(extra=[Raised("ValueError", "no")]), breakdown=Breakdown("raised", "no"))
    case.test(Replay(lambda scenario: crash if scenario.feature else UP), case.scenario)
    with pytest.raises(NotRun):
        case.test(Replay(lambda scenario: crash), case.scenario)


def test_one_endless_shard_is_no_pass():
    case, epoch = cases_of("SHARD-11")[0], [list(range(30))]
    with pytest.raises(NotRun):
        case.test(Replay(lambda scenario: history(epoch, ended=False)), case.scenario)
    threads = Promises(worker_kind="thread")
    with pytest.raises(Unsupported):
        case.test(Replay(lambda scenario: history(epoch, ended=False, promises=threads)), case.scenario)


def test_keys_that_a_library_adds_to_a_batch_are_no_columns():
    batch = {"id": np.array([4, 5]), "text": ["a", "b"], "epoch": 3, "shape": (2,), 0: None}
    assert rows(batch) == [{"id": 4, "text": "a"}, {"id": 5, "text": "b"}]


def test_a_column_on_a_device_is_fetched_whole():
    class OnDevice:
        device = SimpleNamespace(type="xla")

        def cpu(self):
            return [4, 5]

    assert rows(on_host({"id": OnDevice()})) == [{"id": 4}, {"id": 5}]


def test_deadlines_inside_a_run_follow_the_scale(monkeypatch):
    monkeypatch.setenv(SCALE_VARIABLE, "2.5")
    assert scaled(6.0) == 15.0
