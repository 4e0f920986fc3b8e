"""DataLoader2 waits for ever for a worker that has died."""

import os
import signal

from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper


def fatal(number):
    if number == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    return number


def hung(*_):
    print("FAULT: 20 s on, the loader had not noticed the worker's death", flush=True)
    os._exit(1)


signal.signal(signal.SIGALRM, hung)
pipe = IterableWrapper(range(24)).sharding_filter().map(fatal)
loader = DataLoader2(pipe, reading_service=MultiProcessingReadingService(1, "fork"))
signal.alarm(20)
list(loader)
