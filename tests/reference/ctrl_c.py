"""Ctrl-C at a chosen place, so that a failure can be repeated."""

import os

import dataloader2

_PACKAGE = os.path.dirname(dataloader2.__file__)
# Python reports and then ignores what is raised in a finalizer.
_FINALIZERS = ("__del__", "<genexpr>", "give_back")


class Interrupter:
    """For `sys.settrace`: raises KeyboardInterrupt when the loader's code is entered for the nth time."""

    def __init__(self, call, only=None):
        self.left, self.only = call, only

    def __call__(self, frame, event, argument):
        name = frame.f_code.co_name
        if frame.f_code.co_filename.startswith(_PACKAGE) and name not in _FINALIZERS:
            self.left -= self.only in (None, name)
            if self.left == 0:
                raise KeyboardInterrupt
