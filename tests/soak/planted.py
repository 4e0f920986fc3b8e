"""Loaders with one fault each, which the soak must catch."""

import os
import signal

from dataloader2 import DataLoader2


class SkipsAfterRestore(DataLoader2):
    restored = False

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)
        self.restored = True

    def __iter__(self):
        iterator = super().__iter__()
        if self.restored:
            self.restored = False
            next(iterator, None)
        return iterator


class KeepsADescriptor(DataLoader2):
    def shutdown(self):
        super().shutdown()
        os.open(os.devnull, os.O_RDONLY)


class NeverShutsDown(DataLoader2):
    def shutdown(self):
        while True:
            signal.pause()
