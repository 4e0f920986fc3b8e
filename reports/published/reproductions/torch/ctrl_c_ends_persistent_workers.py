"""Ctrl-C reaches the whole process group and ends persistent workers, so the next epoch cannot begin."""

import multiprocessing
import os
import signal
import time

from torch.utils.data import DataLoader

loader = DataLoader(range(8), num_workers=2, persistent_workers=True, multiprocessing_context="fork")
list(loader)
for worker in multiprocessing.active_children():
    os.kill(worker.pid, signal.SIGINT)
while multiprocessing.active_children():
    time.sleep(0.1)
try:
    list(loader)
except RuntimeError as error:
    print(f"FAULT: the epoch after Ctrl-C raised: {error}")
