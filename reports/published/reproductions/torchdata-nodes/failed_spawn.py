"""If a spawned worker cannot unpickle a map function that is larger than a pipe, iter() waits for ever.

The parent blocks inside multiprocessing, writing to a pipe whose other end it still holds itself.
"""

import importlib
import os
import signal
from functools import partial


class Unimportable:
    """Like a class from a notebook's cell."""

    def __reduce__(self):
        return importlib.import_module, ("notebook_cell",)


def hung(*_):
    print("FAULT: 15 s after the worker had died, the loader had neither delivered nor raised", flush=True)
    os._exit(1)


if __name__ == "__main__":
    from torchdata.nodes import IterableWrapper, Loader, ParallelMapper

    signal.signal(signal.SIGALRM, hung)
    signal.signal(signal.SIGCHLD, lambda *_: signal.alarm(15))
    load = partial(print, Unimportable(), bytes(2**20))
    source = IterableWrapper(range(8))
    list(Loader(ParallelMapper(source, load, 1, method="process", multiprocessing_context="spawn")))
