"""Whole programs: a user's script, the examples and the manual."""

import os
import re
import runpy
import subprocess
import sys

import psutil
import pytest

from dataloader2 import MultiProcessingReadingService, RayReadingService
from loaderproof._adapters.ray_cluster import OFFLINE
from tests.docs.manual import ROOT, blocks
from tests.ray import graphs
from tests.ray.actors import have_ended
from tests.reference.helpers import DEADLINE

pytestmark = pytest.mark.exhaustive

DRIVER = [sys.executable, "-m", "tests.ray.driver"]


def output(*command, **options):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=5 * DEADLINE, **options)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout.strip()


@pytest.mark.usefixtures("cluster")
class TestOnACluster:
    @pytest.mark.parametrize("how", ["own_classes", "spawned"])
    def test_items_and_errors_can_be_of_the_scripts_classes(self, how):
        assert output(*DRIVER, how) == "[0, 1, 2]"

    def test_ranks_get_the_streams_of_local_workers(self):
        assert output(*DRIVER, "ranks") == "True"

    def test_a_loader_says_when_ray_was_shut_down_and_starts_no_other(self):
        assert re.fullmatch("Ray was shut down.* False", output(*DRIVER, "shut_down_ray"))

    def test_no_actor_outlives_a_killed_driver(self):
        with subprocess.Popen([*DRIVER, "stay"], cwd=ROOT, stdout=subprocess.PIPE) as driver:
            try:
                actors = [psutil.Process(int(pid)) for pid in driver.stdout.readline().split()]
            finally:
                driver.kill()
        assert len(actors) == 2
        assert have_ended(actors)

    def test_the_pretraining_example_takes_rays_workers(self, tmp_path):
        graphs.packed(tmp_path)
        make_loader = runpy.run_path(str(ROOT / "examples/pretrain.py"))["make_loader"]
        weights = {tmp_path / "a*": 2, tmp_path / "b*": 1}
        options = {"length": 32, "batch_size": 2, "num_workers": 2, "seed": 0, "endless": False}
        ours, expected = (
            graphs.epochs(make_loader(weights, graphs.tokenize, worker_service=service, **options), 1)
            for service in (RayReadingService, MultiProcessingReadingService)
        )
        assert expected[0]
        assert ours == expected

    def test_the_manuals_snippets_run(self):
        exec("\n".join(blocks("docs/ray.md", "python")), {"__name__": "__main__"})


@pytest.fixture
def env(isolated, tmp_path_factory):
    """For a script that starts Ray itself. Its workers are new interpreters, as a user's are."""
    home = str(tmp_path_factory.mktemp("r"))
    env = {name: value for name, value in os.environ.items() if name not in (*OFFLINE, "RAY_ADDRESS")}
    return env | {"HOME": home, "RAY_TMPDIR": home}


def test_an_embedded_cluster_outlives_the_thread_that_started_it(env):
    assert output(*DRIVER, "begun_on_a_thread", env=env) == "[0, 1, 2]"


def test_the_example_starts_ray_survives_a_kill_and_leaves_nothing(env):
    home = env["HOME"]
    example = sys.executable, "examples/ray_workers.py"
    weights = re.findall("weights: .*", output(*example, "--local"))
    assert weights
    assert re.findall("weights: .*", output(*example, "--kill", env=env)) == weights
    everyone = psutil.process_iter(["environ"])
    assert have_ended([each for each in everyone if (each.info["environ"] or {}).get("RAY_TMPDIR") == home])
