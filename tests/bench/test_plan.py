"""From the command line to configurations, and the refusal of workloads that cannot be run."""

import sys

import pytest

from loaderproof._util.errors import UsageError
from loaderproof_bench._measure.plan import Plan, configs_of, prepare_workload
from loaderproof_bench._measure.row import Candidate
from loaderproof_bench._measure.session import named_apart

HEAD = "from loaderproof_bench import Workload\nfrom loaderproof_bench._workloads.synthetic import Tokens\n"


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def configs(**options):
    return configs_of(Plan(targets=[], out="results", rounds=1, round_seconds=1, **options), cores=8)


def test_configs_multiply_and_do_not_repeat():
    found = configs(workloads=["distributed", "distributed"], world_sizes=[1, 2, 4], batch_sizes=[0])
    assert [(each.world_size, each.workers, each.batch_size) for each in found] == [
        (2, 2, None),
        (2, 4, None),
        (4, 2, None),
    ]


def test_quick_runs_the_seven_cheap_workloads_once():
    names = [each.name for each in configs(quick=True)]
    assert names == ["records", "tokens", "large", "jpeg", "latency", "skewed", "distributed"]


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("token", "the nearest is 'tokens'"),
        ("mine.py", "mine.py:ClassName"),
        ("absent.py:Mine", "There is no file absent.py"),
        ("no_such_module:Mine", "ModuleNotFoundError"),
        ("json:dump", "must be a subclass"),
        ("json:Dump", "the nearest is 'dump'"),
    ],
)
def test_an_unknown_workload_is_refused(spec, complaint):
    with pytest.raises(UsageError, match=complaint):
        configs(workloads=[spec])


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("class Mine(Workload) pass", "SyntaxError"),
        ("class Mine(Workload): pass", "must define transform"),
        ("class Mine(Tokens): batch_size = -1", "batch_size = -1"),
        ("class Mine(Tokens): name = 'tokens'", "'tokens' is taken"),
        ("class Mine(Tokens): key = 'id'", "whose 'id' is the sample's id"),
        ("class Mine(Workload):\n def transform(self, sample): return {'id': 0}", "is the sample's id"),
        ("class Mine(Tokens):\n def prepare(self): open('/no/such/file')", "FileNotFoundError"),
    ],
)
def test_a_broken_workload_is_refused_before_any_loader_meets_it(source, complaint, tmp_path):
    path = tmp_path / "my_workload.py"
    path.write_text(HEAD + source)
    with pytest.raises(UsageError, match=complaint):
        prepare_workload(configs(workloads=[f"{path}:Mine"])[0], tmp_path)


def test_an_implementation_entered_twice_gets_two_names():
    started = [Candidate(name, harness=object()) for name in ("torch", "torch", "torch", "ceiling")]
    names = [candidate.name for candidate in named_apart(started, {"grain": "not installed"})]
    assert names == ["torch", "torch-2", "torch-3", "ceiling-2", "grain"]
