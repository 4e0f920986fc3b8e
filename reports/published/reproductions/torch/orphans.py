"""Workers whose results fill the pipe outlive a main process that is killed."""

import multiprocessing
import os
import signal
import time

from torch.utils.data import DataLoader, Dataset

fork = multiprocessing.get_context("fork")
# Every process forked from here on holds this pipe open, so it closes when the last of them ends.
last_one_ended, held = fork.Pipe(duplex=False)


class Large(Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return bytes(2**20)


def train():
    os.setpgrp()
    samples = iter(DataLoader(Large(), batch_size=None, num_workers=2, multiprocessing_context=fork))
    next(samples)
    time.sleep(2)
    os.kill(os.getpid(), signal.SIGKILL)


trainer = fork.Process(target=train)
trainer.start()
held.close()
os.waitpid(trainer.pid, 0)
if not last_one_ended.poll(20):
    print("FAULT: workers were alive 20 s after their main process was killed")
    os.killpg(trainer.pid, signal.SIGKILL)
