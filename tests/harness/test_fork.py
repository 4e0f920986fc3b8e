"""The harness's own all-reduce must not make a loader's fork hang."""

import subprocess
import sys

# Python numbers its thread states. A thread of gloo's that makes one holds a lock without the GIL, and in
# Python 3.11 a child that is forked at that moment waits for the lock for ever, inside os.fork().
PROGRAM = """
import ctypes, os, sys, threading
import torch.distributed as dist
from loaderproof._remote.rank import Rank

def newest_thread_state():
    api, found = ctypes.pythonapi, []
    api.PyThreadState_Get.restype = ctypes.c_void_p
    thread = threading.Thread(
        target=lambda: found.append(api.PyThreadState_GetID(ctypes.c_void_p(api.PyThreadState_Get())))
    )
    thread.start()
    thread.join()
    return found[0]

rank = int(os.fork() == 0)
dist.init_process_group("gloo", f"file://{sys.argv[1]}", world_size=2, rank=rank)
before = newest_thread_state()
total = sum(Rank.all_reduce(None, 1) for _ in range(300))
print(f"{total} {newest_thread_state() - before - 1};", end="", file=sys.stderr, flush=True)
dist.barrier()
os._exit(0)
"""


def test_the_all_reduce_makes_no_thread_state_in_gloos_threads(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "store"]
    assert subprocess.run(command, capture_output=True, text=True, timeout=600).stderr.count("600 0;") == 2
