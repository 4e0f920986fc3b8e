"""Ray is never started on the host's network."""

import multiprocessing
import subprocess
import sys

import pytest

from loaderproof._harness.controller.server import Server
from loaderproof._harness.errors import HostShort
from loaderproof._remote import server
from loaderproof._remote.cluster import network

SHOW = "print(*(line.split(':')[0].strip() for line in open('/proc/net/route').readlines()[1:]), end='.')"


def test_a_command_in_the_namespace_has_no_route():
    done = subprocess.run([sys.executable, network.__file__, sys.executable, "-c", SHOW], capture_output=True)
    if done.returncode == network.REFUSED:
        pytest.skip(done.stderr.decode())
    assert done.stdout == b"."


@pytest.mark.parametrize("verb", ["promises", "start"])
def test_where_there_is_no_namespace_nothing_runs_and_the_reason_is_given(verb):
    ours, theirs = multiprocessing.Pipe()
    arguments = theirs.fileno(), "torch", [], True, "this host allows none"
    (process := multiprocessing.get_context("fork").Process(target=server.serve, args=arguments)).start()
    handle = Server.__new__(Server)
    handle._connection, handle._scale = ours, 1.0
    try:
        handle.await_import()
        with pytest.raises(HostShort, match="this host allows none"):
            handle.ask(verb, None)
    finally:
        process.kill()
        process.join()
