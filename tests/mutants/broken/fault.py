import multiprocessing
import os
import pickle
import queue
import signal
import threading
import time
from contextlib import suppress
from multiprocessing import resource_tracker, shared_memory

import torch
import torch.distributed as dist

from tests.mutants.correct.pool import Pool
from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant

TORCH = "https://github.com/pytorch/pytorch/issues"


def hang():
    threading.Event().wait()


@mutant("FAULT-01", says="got TypeError without its .*message", report=f"{TORCH}/34130")
class RebuildsErrorsFromOneString(ProcessLoader):
    class pool_class(Pool):
        def rebuild_error(self, kind, args, trace):
            return kind(trace)


@mutant("FAULT-01", says="without its traceback")
class DropsTheRemoteTraceback(ProcessLoader):
    class pool_class(Pool):
        def rebuild_error(self, kind, args, trace):
            return super().rebuild_error(kind, args, "in a worker")


@mutant("FAULT-01", says="got RuntimeError without its type")
class MakesEveryErrorARuntimeError(ProcessLoader):
    class pool_class(Pool):
        def rebuild_error(self, kind, args, trace):
            return RuntimeError(trace)


@mutant("FAULT-01", says="without its .*traceback")
class KeepsTheEndOfLongErrors(ProcessLoader):
    class pool_class(Pool):
        def rebuild_error(self, kind, args, trace):
            return super().rebuild_error(kind, args, trace[-65536:])


class EndsOn(ProcessLoader):
    def ends(self, error):
        raise NotImplementedError

    def results(self, tasks):
        try:
            yield from super().results(tasks)
        except Exception as error:
            if not self.ends(error):
                raise


@mutant("FAULT-01", says="raised IndexError, the epoch ended with no error")
class EndsOnIndexError(EndsOn):
    def ends(self, error):
        return isinstance(error, IndexError) and not self.setup.workers


@mutant("FAULT-01", says="raised Empty, the epoch ended with no error")
class EndsOnAnEmptyQueue(EndsOn):
    def ends(self, error):
        return isinstance(error, queue.Empty)


@mutant("FAULT-01", says="ended with no error .*epoch 2")
class SwallowsErrorsInTheThirdEpoch(EndsOn):
    def ends(self, error):
        return self.number == 2


@mutant("FAULT-01", says="is neither a transformed sample")
class DeliversTheErrorAsABatch(ProcessLoader):
    class pool_class(Pool):
        def result(self):
            try:
                return super().result()
            except ValueError as error:
                return error


@mutant("FAULT-02", says="StopIteration, the epoch ended with no error")
class EndsOnStopIteration(EndsOn):
    def ends(self, error):
        return "StopIteration" in str(error)


@mutant("FAULT-02", says="ended with no error and 21 of 24 .*no workers")
class CutsABatchAtStopIteration(ProcessLoader):
    def work(self, task, worker):
        if self.setup.batch_size is None:
            return super().work(task, worker)
        return list(map(self.setup.transform, [self.setup.source[index] for index, _ in task[1]]))


class HangsOnDeath(Pool):
    def overlooks(self, index):
        raise NotImplementedError

    def receive(self, index):
        try:
            return super().receive(index)
        except RuntimeError:
            self.processes[index].join()
            if self.overlooks(index):
                hang()
            raise


@mutant("FAULT-03", says="a worker exited with code 0.* hung", hangs=True)
class OverlooksACleanExit(ProcessLoader):
    class pool_class(HangsOnDeath):
        def overlooks(self, index):
            return self.processes[index].exitcode == 0


@mutant("FAULT-03", says="a worker exited .* hung.* .3 workers", hangs=True)
class WatchesTwoWorkersOnly(ProcessLoader):
    class pool_class(HangsOnDeath):
        def overlooks(self, index):
            return index > 1


@mutant("FAULT-03", says="was killed, the epoch ended with no error")
class TakesADeathForTheEnd(EndsOn):
    def ends(self, error):
        return "died" in str(error)


@mutant("FAULT-03", says="a resting worker was killed in mid-epoch.* hung", hangs=True)
class WaitsForTheRestOfAMessage(ProcessLoader):
    """The consumer keeps the worker's end open, so a message that is cut short never ends."""

    class pool_class(Pool):
        def start_worker(self, context, work, index):
            ours, theirs = context.Pipe()
            self.kept = [*getattr(self, "kept", ()), theirs]
            self.connections.append(ours)
            arguments = work, theirs, index
            self.processes.append(context.Process(target=type(self).serve, args=arguments, daemon=True))
            self.processes[-1].start()


@mutant("FAULT-03", says="a resting worker was killed in mid-epoch, samples were repeated")
class RecoversFromTheStartOfTheEpoch(ProcessLoader):
    def results(self, tasks):
        tasks = list(tasks)
        try:
            yield from super().results(tasks)
        except RuntimeError:
            self.pool.close()
            self.pool = None
            yield from super().results(tasks)


@mutant("FAULT-03", says="was killed, the loader hung, running into the same fault")
class RetriesForEver(ProcessLoader):
    def results(self, tasks):
        for task in tasks:
            while True:
                try:
                    yield from super().results([task])
                    break
                except RuntimeError:
                    self.pool.close()
                    self.pool = None


@mutant("FAULT-03", says="killed after an epoch, the epoch ended with no error")
class ForgetsWorkersThatDiedBetweenEpochs(ProcessLoader):
    def results(self, tasks):
        for process in self.pool.processes if self.pool else ():
            process.join(0.2)
        dead = [index for index, each in enumerate(self.pool.processes if self.pool else ()) if each.exitcode]
        self.living = [index for index in range(self.setup.workers) if index not in dead]
        workers = self.setup.workers
        return super().results(task for turn, task in enumerate(tasks) if turn % workers not in dead)

    def worker_for(self, turn):
        return self.living[turn % len(self.living)]


@mutant("FAULT-04", says="a sample could not be pickled.* hung", report=f"{TORCH}/142884", hangs=True)
class LosesWhatItCannotPickle(ProcessLoader):
    class pool_class(Pool):
        @classmethod
        def encode(cls, batch):
            try:
                return super().encode(batch)
            except TypeError:
                hang()


@mutant("FAULT-04", says="a transform raised an exception of a local class.* hung", hangs=True)
class LosesErrorsOfLocalClasses(ProcessLoader):
    class pool_class(Pool):
        @classmethod
        def encode_error(cls, error):
            try:
                pickle.dumps(type(error))
            except (AttributeError, pickle.PicklingError):
                hang()
            return super().encode_error(error)


@mutant("FAULT-04", says="could not be unpickled, the epoch ended with no error and 23 of 24")
class EndsOnWhatItCannotLoad(EndsOn):
    def ends(self, error):
        return "invalid literal" in str(error)


@mutant("FAULT-05", says="a worker failed to start.* hung", hangs=True)
class WaitsForAWorkerThatNeverStarted(ProcessLoader):
    class pool_class(HangsOnDeath):
        def __init__(self, work, setup):
            self.heard = set()
            super().__init__(work, setup)

        def receive(self, index):
            answer = super().receive(index)
            self.heard.add(index)
            return answer

        def overlooks(self, index):
            return index not in self.heard


@mutant("FAULT-05", says="failed to start, the loader hung.* .1 worker", hangs=True)
class BlocksOnTheArgumentsOfADeadWorker(ProcessLoader):
    class pool_class(Pool):
        def start_worker(self, context, work, index):
            ours, theirs = context.Pipe()
            self.connections.append(ours)
            with theirs:
                process = context.Process(target=type(self).serve, args=(work, theirs, index), daemon=True)
                process.start()
            self.processes.append(process)


@mutant(
    "FAULT-05",
    says="it was given a lambda.* hung",
    report="https://github.com/pytorch/xla/issues/1554",
    hangs=True,
)
class SwallowsThePicklingErrorAtStart(ProcessLoader):
    class pool_class(Pool):
        def start_worker(self, context, work, index):
            try:
                super().start_worker(context, work, index)
            except (AttributeError, pickle.PicklingError):
                hang()


@mutant("FAULT-05", says="mentions neither the lambda nor pickling")
class RefusesALambdaObscurely(ProcessLoader):
    def start(self, setup):
        if setup.start_method == "spawn" and not hasattr(setup.transform, "draws"):
            raise KeyError(0)
        super().start(setup)


class Voting(ProcessLoader):
    """The ranks agree before each step on whether all have an item."""

    def deliver(self, results):
        steps = super().deliver(results)
        while True:
            try:
                batch = next(steps, None)
            except Exception:
                self.failed()
                raise
            if not self.vote(batch is not None):
                return
            yield batch

    def vote(self, ready):
        votes = torch.tensor(int(ready))
        dist.all_reduce(votes, dist.ReduceOp.MIN)
        return bool(votes)

    def failed(self):
        pass


@mutant("FAULT-06", says="met an exception, and rank . took it for the end of the epoch")
class VotesToEndOnAnError(Voting):
    def failed(self):
        self.vote(False)


@mutant("FAULT-06", says="rank . met an exception.* hung", hangs=True)
class TellsNoOtherRankOfAnError(Voting):
    pass


@mutant("FAULT-06", says="was killed, and rank . took it for the end of the epoch")
class TakesALostRankForTheEnd(Voting):
    def vote(self, ready):
        with suppress(RuntimeError):
            return super().vote(ready)
        return False

    def failed(self):
        os._exit(1)


@mutant("FAULT-06", says="after rank 0 was killed, rank 1 hung", hangs=True)
class WaitsForALostRank(Voting):
    def vote(self, ready):
        votes = torch.tensor(int(ready))
        try:
            dist.all_reduce(votes, dist.ReduceOp.MIN)
        except RuntimeError:
            hang()
        if votes < 0:
            raise RuntimeError("another rank failed")
        return bool(votes)

    def failed(self):
        with suppress(RuntimeError):
            self.vote(-1)


@mutant("FAULT-07", says="did not exit after Ctrl-C", report=f"{TORCH}/22924", hangs=True)
class JoinsDeafWorkersOnCtrlC(ProcessLoader):
    class pool_class(Pool):
        def receive(self, index):
            try:
                return super().receive(index)
            except KeyboardInterrupt:
                self.processes[index].join()
                raise


@mutant("FAULT-07", says="went on with no exception after Ctrl-C")
class TakesCtrlCForTheEnd(ProcessLoader):
    def results(self, tasks):
        with suppress(KeyboardInterrupt):
            yield from super().results(tasks)


@mutant("FAULT-07", says="killed by SIGKILL after Ctrl-C")
class DiesOnCtrlC(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        signal.signal(signal.SIGINT, lambda *_: os.kill(os.getpid(), signal.SIGKILL))


@mutant(
    "FAULT-07",
    says="shared memory was left after Ctrl-C",
    report="https://github.com/mosaicml/streaming/issues/781",
)
class UnlinksItsSegmentOnlyOnClose(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        self.segment = shared_memory.SharedMemory(create=True, size=4096)
        resource_tracker.unregister(f"/{self.segment.name}", "shared_memory")
        self.segment.close()

    def close(self):
        super().close()
        with suppress(FileNotFoundError):
            os.unlink(f"/dev/shm/{self.segment.name}")


@mutant("FAULT-07", says="1 process lived on after Ctrl-C", hangs=True)
class LeavesAHelperInAnotherSession(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        if os.fork() == 0:
            os.setsid()
            time.sleep(3600)


@mutant("FAULT-08", says="a worker stalled.* hung", report=f"{TORCH}/21554", hangs=True)
class IgnoresItsTimeout(ProcessLoader):
    class pool_class(Pool):
        def __init__(self, work, setup):
            super().__init__(work, setup)
            self.timeout = None


@mutant("FAULT-08", says="lived on after a timeout", report=f"{TORCH}/21554", hangs=True)
class LeavesTheStalledWorker(ProcessLoader):
    def close(self):
        for index, process in enumerate(multiprocessing.active_children()):
            if index:
                process.kill()


@mutant("FAULT-08", says="stalled .* the epoch ended with no error")
class TakesATimeoutForTheEnd(EndsOn):
    def ends(self, error):
        return isinstance(error, TimeoutError)
