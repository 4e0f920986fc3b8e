"""A job that waits in DataLoader2 for a slow sample does not exit on Ctrl-C."""

import os
import signal
import subprocess
import sys
import time


def slow(number):
    if number == 11:
        print("stalled", flush=True)
        time.sleep(3600)
    return number


if sys.argv[1:] == ["train"]:
    from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
    from torchdata.datapipes.iter import IterableWrapper

    signal.signal(signal.SIGINT, signal.default_int_handler)
    pipe = IterableWrapper(range(120)).sharding_filter().map(slow)
    loader = DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork"))
    list(loader)
else:
    job = subprocess.Popen([sys.executable, __file__, "train"], stdout=subprocess.PIPE, process_group=0)
    job.stdout.readline()
    time.sleep(1)
    os.killpg(job.pid, signal.SIGINT)
    try:
        job.wait(30)
    except subprocess.TimeoutExpired:
        print("FAULT: the job was alive 30 s after Ctrl-C")
        os.killpg(job.pid, signal.SIGKILL)
