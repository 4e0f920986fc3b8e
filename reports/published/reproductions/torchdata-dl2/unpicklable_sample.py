"""DataLoader2 waits for ever for a sample that its worker cannot pickle."""

import os
import signal
import threading

from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
from torchdata.datapipes.iter import IterableWrapper


def with_lock(number):
    return threading.Lock() if number == 5 else number


def hung(*_):
    print("FAULT: 20 s on, neither the sample nor an exception had come", flush=True)
    os._exit(1)


signal.signal(signal.SIGALRM, hung)
pipe = IterableWrapper(range(24)).sharding_filter().map(with_lock)
loader = DataLoader2(pipe, reading_service=MultiProcessingReadingService(1, "fork"))
signal.alarm(20)
list(loader)
