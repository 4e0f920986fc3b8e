"""If a spawned worker cannot unpickle a dataset that is larger than a pipe, iter() waits for ever.

The parent blocks inside multiprocessing, writing to a pipe whose other end it still holds itself.
"""

import importlib
import os
import signal


class Unimportable:
    """Like a class from a notebook's cell."""

    def __reduce__(self):
        return importlib.import_module, ("notebook_cell",)


def hung(*_):
    print("FAULT: 15 s after the worker had died, iter() had neither returned nor raised", flush=True)
    os._exit(1)


if __name__ == "__main__":
    from torch.utils.data import DataLoader

    signal.signal(signal.SIGALRM, hung)
    signal.signal(signal.SIGCHLD, lambda *_: signal.alarm(15))
    next(iter(DataLoader([Unimportable(), bytes(2**20)], num_workers=1, multiprocessing_context="spawn")))
