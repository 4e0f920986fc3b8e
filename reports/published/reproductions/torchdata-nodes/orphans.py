"""Workers never look for their parent, and outlive a main process that is terminated."""

import multiprocessing
import os
import signal

from torchdata.nodes import IterableWrapper, Loader, ParallelMapper

fork = multiprocessing.get_context("fork")
# Every process forked from here on holds this pipe open, so it closes when the last of them ends.
last_one_ended, held = fork.Pipe(duplex=False)


def train():
    os.setpgrp()
    source = IterableWrapper(range(100))
    node = ParallelMapper(source, abs, 2, method="process", multiprocessing_context="fork")
    samples = iter(Loader(node))
    next(samples)
    os.kill(os.getpid(), signal.SIGTERM)


trainer = fork.Process(target=train)
trainer.start()
held.close()
os.waitpid(trainer.pid, 0)
if not last_one_ended.poll(20):
    print("FAULT: workers were alive 20 s after their main process was terminated")
    os.killpg(trainer.pid, signal.SIGKILL)
