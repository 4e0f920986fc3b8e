"""The actors of the tests' cluster, seen as processes."""

import contextlib

import psutil

from loaderproof._probes.touches import wait_until
from tests.reference.helpers import DEADLINE


def actors_under(pid):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "ray::DataLoader2Worker" in " ".join(process.cmdline()):
                found.append(process)
    return found


def have_ended(processes):
    def ended(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        return True

    return wait_until(lambda: all(map(ended, processes)), DEADLINE)


def kill_all(cluster):
    victims = actors_under(cluster.fork_server)
    assert victims
    for victim in victims:
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
    assert have_ended(victims)
