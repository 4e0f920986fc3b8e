"""Let the checking process ask any process of a run where its threads stand."""

import faulthandler
import os
import signal

# Ignored by default, so a process that never registered survives the question.
DUMP_SIGNAL = signal.SIGURG
STACKS_VARIABLE = "LOADERPROOF_STACKS"


def enable_stack_dumps() -> None:
    if path := os.environ.get(STACKS_VARIABLE):
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        faulthandler.register(DUMP_SIGNAL, descriptor, all_threads=True)
