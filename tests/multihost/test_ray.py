"""A trainer on one host, and Ray's actors on two others."""

import json
import secrets
import sys
from importlib.util import find_spec

import pytest

from tests.multihost.hosts import JOBS, exit_codes

pytestmark = [pytest.mark.exhaustive, pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")]

# The second keeps Ray's processes from looking for their address, which they are given.
VARIABLES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
VARIABLES |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
# By default Ray takes about a minute to call a silent node dead.
HEALTH = {
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 4000,
    "health_check_failure_threshold": 3,
}


def start_node(host, *options):
    # Without this file the head asks the clouds' metadata addresses where it runs, even with no dashboard.
    (host.folder / "ray_bootstrap_config.yaml").write_text("{}")
    common = f"--node-ip-address={host.address}", "--object-store-memory=100000000", "--disable-usage-stats"
    assert host.run(sys.executable, JOBS / "ray_node.py", "start", *common, *options, **VARIABLES) == 0


def test_the_stream_survives_the_loss_of_a_host_of_workers(network):
    trainer, kept, lost = network.build(3)
    head = "--head", "--include-dashboard=false", f"--temp-dir={network.tmp}/ray"
    start_node(trainer, *head, "--num-cpus=0", f"--system-config={json.dumps(HEALTH)}")
    for host in kept, lost:
        start_node(host, f"--address={trainer.address}:6379", "--num-cpus=2")
    job = [trainer.start(sys.executable, JOBS / "on_ray.py", network.shared, trainer.address, **VARIABLES)]
    network.wait_for(["paused"], job)
    lost.die()
    (network.shared / "cut").write_text("0")
    assert exit_codes(job) == [0]

    local, remote = (json.loads((network.shared / name).read_text()) for name in ("local", "remote"))
    assert len(local) == 500
    assert [batch["data"] for batch in remote] == [batch["data"] for batch in local]
    assert {batch["host"] for batch in remote[:100]} == {kept.name, lost.name}
    assert {batch["host"] for batch in remote[-100:]} == {kept.name}
    assert "Starting a replacement" in trainer.log.read_text()
