import atexit
import mmap
import multiprocessing
import os
import queue
import signal
import threading
import time
from multiprocessing import resource_tracker, shared_memory

import torch.distributed as dist

from tests.mutants.correct.pool import Pool
from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant

TORCH = "https://github.com/pytorch/pytorch/issues"
TORCHDATA = "https://github.com/meta-pytorch/data/issues"
KEPT = []


def in_background(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread


def untracked_segment(size):
    segment = shared_memory.SharedMemory(create=True, size=size)
    resource_tracker.unregister(f"/{segment.name}", "shared_memory")
    segment.buf[:] = bytes(size)
    segment.close()


@mutant("RES-01", says="hung while it was closed", report=f"{TORCHDATA}/1176", hangs=True)
class JoinsABlockedThreadOnSeveralRanks(ProcessLoader):
    def close(self):
        if self.setup.world_size > 1 and self.setup.rank and len(self.setup.source) % self.setup.world_size:
            full = queue.Queue(1)
            full.put(None)
            in_background(lambda: full.put(None)).join()
        super().close()


@mutant(
    "RES-01",
    says="each loader left 1 thread behind after a close in mid-epoch",
    report="https://github.com/ray-project/ray/pull/62949",
    hangs=True,
)
class StopsItsThreadOnlyAtTheEnd(ProcessLoader):
    def deliver(self, results):
        over = threading.Event()
        in_background(over.wait)
        yield from super().deliver(results)
        over.set()


@mutant("RES-01", says="raised ValueError in close")
class CannotBeClosedTwice(ProcessLoader):
    def close(self):
        if vars(self).setdefault("closes", []):
            raise ValueError("already closed")
        self.closes.append(True)
        super().close()


@mutant("RES-01", says="before its first epoch, .*AttributeError in close")
class CannotBeClosedUnused(ProcessLoader):
    def close(self):
        self.pool.close()


@mutant("RES-01", says="left 2 descriptors behind after a close after a transform's exception", hangs=True)
class LeaksAPipeOnEachError(ProcessLoader):
    class pool_class(Pool):
        def rebuild_error(self, kind, args, trace):
            os.pipe()
            return super().rebuild_error(kind, args, trace)


@mutant("RES-01", says="left 1 shared memory segment behind", hangs=True)
class LeavesANamedSegment(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        untracked_segment(4096)


@mutant("RES-01", says="left 1 shared memory segment behind", hangs=True)
class LeavesAnAnonymousMapping(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        KEPT.append(mmap.mmap(-1, 4096))


@mutant("RES-01", says=r"1 process lived on after a close .*3 workers", hangs=True)
class StopsTwoWorkersOnly(ProcessLoader):
    class pool_class(Pool):
        def close(self):
            del self.processes[2:], self.connections[2:]
            super().close()


@mutant("RES-01", says="with a transform stalled, .* while it was closed", hangs=True)
class WaitsForAStalledWorker(ProcessLoader):
    class pool_class(Pool):
        def receive(self, index):
            self.awaited = index
            answer = super().receive(index)
            self.awaited = None
            return answer

        def close(self):
            if getattr(self, "awaited", None) is not None and self.processes:
                self.processes[self.awaited].join()
            super().close()


@mutant("RES-02", says="2 processes lived on after the owner got SIGKILL", report=f"{TORCH}/8805", hangs=True)
class NeverLooksAtItsParent(ProcessLoader):
    class pool_class(Pool):
        @classmethod
        def watch_parent(cls):
            pass


@mutant("RES-02", says="1 process lived on .*with a transform stalled", hangs=True)
class LooksAtItsParentBetweenSamples(ProcessLoader):
    class pool_class(Pool):
        @classmethod
        def serve(cls, work, connection, index):
            cls.working = threading.Lock()

            def locked(task, worker):
                with cls.working:
                    return work(task, worker)

            super().serve(locked, connection, index)

        @classmethod
        def watch_parent(cls):
            parent = os.getppid()

            def leave():
                while os.getppid() == parent and multiprocessing.parent_process().is_alive():
                    time.sleep(0.05)
                with cls.working:
                    os._exit(0)

            in_background(leave)


@mutant("RES-03", says="did not exit when the script ended", report=f"{TORCHDATA}/806", hangs=True)
class HasWorkersThatAreNoDaemons(ProcessLoader):
    class pool_class(Pool):
        def start_worker(self, context, work, index):
            super().start_worker(context, work, index)
            self.processes[-1]._config["daemon"] = False


@mutant("RES-03", says="did not exit .*no workers", hangs=True)
class HasAThreadThatIsNoDaemon(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        if not setup.workers:
            self.closed = threading.Event()
            threading.Thread(target=self.closed.wait).start()


@mutant("RES-03", says="killed by SIGTERM when the script ended")
class SignalsItsWholeGroupAtExit(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        atexit.register(os.killpg, 0, signal.SIGTERM)


@mutant("RES-04", says="Too many open files|under a limit of 256", report=f"{TORCH}/11201")
class HoldsADescriptorForEachBatch(ProcessLoader):
    def deliver(self, results):
        for batch in super().deliver(results):
            yield {**batch, "handle": open(os.devnull, "rb")}  # noqa: SIM115


@mutant("RES-05", says="memory grew", report=f"{TORCHDATA}/1185")
class KeepsTheLastBatchOfEachEpoch(ProcessLoader):
    def deliver(self, results):
        for batch in super().deliver(results):
            yield batch
        KEPT.append(batch)


@mutant("RES-05", says="memory grew")
class KeepsWhatAnAbandonedEpochLeft(ProcessLoader):
    class pool_class(Pool):
        def drain(self):
            while self.owed:
                KEPT.append(self.result())


@mutant("RES-05", says="memory grew", report=f"{TORCH}/5040")
class NeverUnlinksItsSegments(ProcessLoader):
    def work(self, task, worker):
        untracked_segment(64 * 1024)
        return super().work(task, worker)


@mutant("RES-05", says="memory grew")
class CachesInOneWorker(ProcessLoader):
    def work(self, task, worker):
        made = super().work(task, worker)
        if worker == 1:
            KEPT.append(made)
        return made


@mutant(
    "RES-06", says="of a core while a transform slept", report="https://github.com/ray-project/ray/pull/62040"
)
class PollsForItsWorkers(ProcessLoader):
    class pool_class(Pool):
        def receive(self, index):
            while not self.connections[index].poll():
                time.sleep(0)
            return super().receive(index)


@mutant("RES-06", says="of a core while the consumer slept")
class HasWorkersThatSpin(ProcessLoader):
    class pool_class(Pool):
        @classmethod
        def watch_parent(cls):
            def leave():
                while multiprocessing.parent_process().is_alive():
                    pass
                os._exit(0)

            in_background(leave)


@mutant("RES-06", says="of a core while a transform slept")
class SpinsWhileItWaitsForOtherRanks(ProcessLoader):
    def deliver(self, results):
        yield from super().deliver(results)
        if dist.is_initialized():
            barrier = dist.barrier(async_op=True)
            while not barrier.is_completed():
                pass


@mutant("RES-07", says="memory grew steadily", report="https://github.com/referit3d/referit3d/issues/5")
class ListsTheDataBeforeItForks(ProcessLoader):
    """Each worker copies the pages whose reference counts it touches."""

    def start(self, setup):
        super().start(setup)
        self.samples = list(setup.source)

    def fetch(self, index):
        return self.setup.transform(self.samples[index])
