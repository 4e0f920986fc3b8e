"""`--explore` finds and shrinks what the fixed cases miss, and accuses no correct loader."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.exhaustive


def failures(out, loader, *arguments):
    command = [sys.executable, "-m", "loaderproof", "check", f"--impl={loader}", f"--out={out}", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    (path,) = out.glob("*.conformance.json")
    return [case["id"] for case in json.loads(path.read_text())["cases"] if case["outcome"] == "fail"]


@pytest.mark.parametrize(
    ("loader", "smallest"),
    [
        ("LosesABatchWithSixWorkers", "CORE-01[size=1,workers=6,epochs=1,generated=true]"),
        (
            "ResumesInTheEpochThatItAbandoned",
            "CKPT-01[size=4,shuffle=true,epochs=2,abandon=1,stops=1:1,generated=true]",
        ),
    ],
)
def test_a_fault_between_the_fixed_cases_is_found_and_shrunk(tmp_path, loader, smallest):
    arguments = tmp_path, f"tests.mutants.rare:{loader}", f"--only={smallest.partition('[')[0]}"
    assert failures(*arguments) == []
    assert smallest in failures(*arguments, "--explore=14", "--seed=1")


@pytest.mark.parametrize("loader", ["processes:ProcessLoader", "threads:ThreadLoader"])
def test_a_correct_loader_is_not_accused(tmp_path, loader):
    assert failures(tmp_path, f"tests.mutants.correct.{loader}", "--explore=50", "--seed=1") == []
