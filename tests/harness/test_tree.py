import subprocess
import sys

import psutil
import pytest

from loaderproof._harness.controller.tree import any_runnable
from loaderproof._probes.touches import wait_until

BUSY_THREAD = """
import threading, time
def spin():
    while True: pass
threading.Thread(target=spin).start()
print(flush=True)
time.sleep(600)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows the state of each thread")
def test_a_loader_whose_main_thread_waits_for_a_busy_one_is_at_work():
    with subprocess.Popen([sys.executable, "-S", "-c", BUSY_THREAD], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            process = psutil.Process(child.pid)
            assert wait_until(lambda: process.status() == psutil.STATUS_SLEEPING, 60)
            assert sum(any_runnable([process]) for _ in range(20)) > 10
        finally:
            child.kill()
