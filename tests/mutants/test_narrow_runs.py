"""A quick or narrowed run must catch the commonest faults, and report any fault that it meets."""

import subprocess
import sys
from pathlib import Path

import pytest

from loaderproof_reports._formats.conformance import ConformanceResult

ADAPTERS = """
from dataclasses import replace
from loaderproof import Unsupported
from tests.mutants.correct.processes import ProcessLoader

class Mine(ProcessLoader):
    name = "mine"

    def promises(self, setup):
        if setup.workers:
            raise Unsupported("it has no workers")
        return super().promises(setup)

class IgnoresDropLast(Mine):
    def start(self, setup):
        super().start(replace(setup, drop_last=False))

class LengthIgnoresDropLast(Mine):
    def length(self):
        return -(-len(self.setup.source) // (self.setup.batch_size or 1))

class UnevenWithDropLast(Mine):
    def share(self, order, rank, ranks):
        return [each for each in super().share(order, rank, ranks) if not (each[1] and self.setup.drop_last)]

class UnevenWithoutDropLast(Mine):
    def share(self, order, rank, ranks):
        return [each for each in super().share(order, rank, ranks) if not each[1] or self.setup.drop_last]

class CursorIgnoresRanks(Mine):
    def state(self):
        return {**super().state(), "taken": self.taken // self.place()[1]}

class CursorWrongInOneJob(Mine):
    def state(self):
        alone = (len(self.setup.source), self.place()[1], self.setup.batch_size) == (48, 2, 4)
        return {**super().state(), "taken": 0 if alone else self.taken}
"""


@pytest.mark.parametrize(
    ("adapter", "only", "outcomes"),
    [
        ("IgnoresDropLast", "CORE-03", {"CORE-03": {"pass", "fail"}}),
        ("LengthIgnoresDropLast", "CORE-06", {"CORE-06": {"pass", "fail"}}),
        ("UnevenWithDropLast", "SHARD-03", {"SHARD-03": {"pass", "fail"}}),
        ("UnevenWithoutDropLast", "SHARD-03", {"SHARD-03": {"pass", "fail"}}),
        ("CursorIgnoresRanks", "CKPT-01", {"CKPT-01": {"pass", "fail"}}),
        ("CursorIgnoresRanks", "CKPT-12", {"CKPT-01": {"fail"}, "CKPT-12": {"not_run"}}),
        ("CursorWrongInOneJob", "CKPT-12", {"CKPT-12": {"fail"}}),
    ],
)
def test_a_quick_run_reports(adapter, only, outcomes, tmp_path):
    (tmp_path / "mine.py").write_text(ADAPTERS)
    options = f"--impl={tmp_path}/mine.py:{adapter}", f"--only={only}", f"--out={tmp_path}", "--reruns=0"
    command = [sys.executable, "-m", "loaderproof", "check", "--quick", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)

    found = {}
    for case in ConformanceResult.read(tmp_path / "mine.conformance.json").cases:
        found.setdefault(case.requirement, set()).add(case.outcome)
    assert found == outcomes, done.stdout
    assert done.returncode == (0 if list(outcomes) == ["CKPT-12"] else 1), "only CKPT-12 is a should"
