"""Faults that show when the consumer forks, uses threads, is interrupted, peeks, or counts its epochs."""

import atexit
import mmap
import pickle
import weakref

import numpy as np
import torch.distributed as dist

from tests.mutants.broken.core import RecyclesUnderAView
from tests.mutants.correct.common import generators_restored
from tests.mutants.correct.pool import Pool
from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant


@mutant("CORE-10", says="had changed in the child process")
class RecyclesSharedMemoryUnderAFork(ProcessLoader):
    """Reuses a shared block once nothing in this process refers to it."""

    def deliver(self, results):
        free = []
        for sample in super().deliver(results):
            if isinstance(sample, dict) and isinstance(sample.get("array"), np.ndarray):
                block = free.pop() if free else mmap.mmap(-1, sample["array"].nbytes)
                shared = np.frombuffer(block, sample["array"].dtype)
                shared[:] = sample["array"]
                sample["array"] = shared
                weakref.finalize(shared, free.append, block)
                del shared
            yield sample


@mutant("CORE-08", says="held storages had changed")
class RecyclesUnderAStorage(RecyclesUnderAView):
    """The same fault, which a storage must show too: it does not keep its tensor alive."""


@mutant("SEED-14", says="on two threads, the caller's state of .* had changed")
class SwapsGeneratorsWithoutALock(ProcessLoader):
    def work_here(self, task):
        with generators_restored():
            return self.work(task, 0)


@mutant("FAULT-09", says="after Ctrl-C, the caller's state of .* had changed")
class RestoresGeneratorsOnlyOnSuccess(ProcessLoader):
    def work_here(self, task):
        self.swap = generators_restored()
        self.swap.__enter__()
        made = self.work(task, 0)
        self.swap.__exit__(None, None, None)
        return made


@mutant("FAULT-09", says="after Ctrl-C inside next, .*busy")
class StaysBusyAfterCtrlC(ProcessLoader):
    busy = False

    def work_here(self, task):
        if self.busy:
            raise RuntimeError("the loader is busy")
        self.busy = True
        made = super().work_here(task)
        self.busy = False
        return made


@mutant("FAULT-09", says="after Ctrl-C inside next, of 48 samples")
class ForgetsTheAnswerItWaitedFor(ProcessLoader):
    class pool_class(Pool):
        def result(self):
            return pickle.loads(self.receive(self.owed.popleft()))[0]


@mutant("FAULT-10", says="Ctrl-C did not end its wait", hangs=True)
class WaitsInGlooAtEachEpoch(ProcessLoader):
    """Python cannot handle a signal while gloo waits."""

    def epoch(self, number):
        if dist.is_initialized():
            dist.barrier()
        return super().epoch(number)


@mutant("RES-08", says="a traceback was printed .*: AttributeError")
class ClosesTooLateAtExit(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        atexit.register(lambda: self.pool.manager.shutdown())


@mutant(
    "CKPT-10", says="the whole epoch was skipped", report="https://github.com/verl-project/verl/issues/7401"
)
class SpendsTheStateOnTheNextEpoch(ProcessLoader):
    def set_epoch(self, number):
        self.number = number


@mutant("CKPT-10", says="the epoch began again")
class SetEpochForgetsTheState(ProcessLoader):
    def set_epoch(self, number):
        self.resuming = False


@mutant("CKPT-11", says="peeked at, the epoch began again")
class APeekSpendsTheState(ProcessLoader):
    def undo_peek(self, number):
        pass


@mutant("CKPT-12", says="with rank 0's state on every rank, .*never delivered")
class TakesItsShardFromTheState(ProcessLoader):
    def place(self):
        rank, ranks = super().place()
        return (rank if self.loaded is None else self.loaded[rank]["rank"]), ranks


@mutant("CKPT-12", says="while rank 1 was at step 4, .*more than once")
class LetsRankZeroSpeakForUnevenRanks(ProcessLoader):
    def check_ranks(self, states):
        pass
