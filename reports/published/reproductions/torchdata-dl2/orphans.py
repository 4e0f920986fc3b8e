"""DataLoader2's workers outlive a main process that is killed."""

import multiprocessing
import os
import signal

from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper

fork = multiprocessing.get_context("fork")
# Every process forked from here on holds this pipe open, so it closes when the last of them ends.
last_one_ended, held = fork.Pipe(duplex=False)


def train():
    os.setpgrp()
    pipe = IterableWrapper(range(200)).sharding_filter()
    for _ in DataLoader2(pipe, reading_service=MultiProcessingReadingService(2, "fork")):
        os.kill(os.getpid(), signal.SIGKILL)


trainer = fork.Process(target=train)
trainer.start()
held.close()
os.waitpid(trainer.pid, 0)
if not last_one_ended.poll(20):
    print("FAULT: workers were alive 20 s after their main process was killed")
    os.killpg(trainer.pid, signal.SIGKILL)
