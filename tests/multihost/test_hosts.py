"""The test hosts themselves."""

import json
import multiprocessing
import os
import shutil
import signal
import sys

import psutil
import pytest

from loaderproof._probes.touches import wait_until
from tests.multihost.hosts import DEADLINE, Network, why_no_hosts

pytestmark = pytest.mark.exhaustive

LOOK = """
import json, os, socket, subprocess, tempfile
name = socket.gethostname()
open(f"{tempfile.gettempdir()}/{name}", "w").close()
routes = subprocess.check_output(["ip", "-j", "route"])
print(json.dumps([socket.gethostbyname(name), os.listdir(tempfile.gettempdir()), json.loads(routes)]))
"""


def test_a_host_has_its_own_address_and_folder_and_no_route_to_anything_else(network):
    for host in network.build(2):
        assert host.run(sys.executable, "-c", LOOK) == 0
        address, files, routes = json.loads(host.log.read_text())
        assert (address, files) == (host.address, [host.name])
        assert [route["dst"] for route in routes] == ["10.77.0.0/24"]


def has_ended(process):
    """A container's first process may never reap an orphan."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_hosts_end_with_a_test_that_is_killed():
    if reason := why_no_hosts():
        pytest.skip(reason)
    ours, theirs = multiprocessing.Pipe()

    def own():
        (host,) = (network := Network()).build(1)
        host.run("setsid", "--fork", "sleep", 2 * DEADLINE)
        theirs.send(([process.pid for process in network.processes()], network.root))
        theirs.recv()
        os.kill(os.getpid(), signal.SIGKILL)

    (owner := multiprocessing.get_context("fork").Process(target=own, daemon=True)).start()
    assert ours.poll(DEADLINE)
    pids, root = ours.recv()
    processes = list(map(psutil.Process, pids))
    ours.send(None)
    owner.join()
    shutil.rmtree(root)
    assert len(processes) == 4  # the switch's shell, the host's with its parent, and the daemon
    assert wait_until(lambda: all(map(has_ended, processes)), DEADLINE)
