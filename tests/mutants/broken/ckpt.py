import pickle

import numpy as np

from tests.mutants.correct.common import SEEDERS, mix
from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant


@mutant("CKPT-01", says="the epoch began again", report="https://github.com/meta-pytorch/data/issues/1177")
class SavesNoCursor(ProcessLoader):
    def state(self):
        return {**super().state(), "taken": 0}


@mutant("CKPT-01", says="never delivered", report="https://github.com/huggingface/datasets/issues/7538")
class SavesTheProducersCursor(ProcessLoader):
    def state(self):
        ahead = max(self.window * self.setup.workers - 1, 0) * (self.setup.batch_size or 1)
        return {**super().state(), "taken": self.taken + ahead}


@mutant("CKPT-01", says="never delivered", report="https://github.com/huggingface/datasets/issues/7901")
class LeavesTheShuffleBufferOut(ProcessLoader):
    features = ProcessLoader.features | {"shuffle_after_split"}

    def share(self, order, rank, ranks):
        share = super().share(order, rank, ranks)
        if not self.setup.shuffle_after_split:
            return share
        generator = np.random.default_rng([self.seed, self.number, rank])
        buffers = [share[start : start + 8] for start in range(0, len(share), 8)]
        return [buffer[index] for buffer in buffers for index in generator.permutation(len(buffer))]

    def load(self, states):
        super().load(states)
        if self.setup.shuffle_after_split:
            self.taken += -self.taken % 8


@mutant(
    "CKPT-01",
    says="of epoch 1, .* more than once",
    report=(
        "https://github.com/huggingface/accelerate/issues/4195",
        "https://github.com/meta-pytorch/data/issues/1513",
    ),
)
class LoadsTheCursorButNotTheEpoch(ProcessLoader):
    def load(self, states):
        super().load(states)
        self.number = 0


@mutant("CKPT-01", says=r"more than once \(1 worker,")
class ForgetsTheSeedThatItDrew(ProcessLoader):
    def load(self, states):
        super().load(states)
        self.seed = self.setup.seed


@mutant("CKPT-01", says="more than once")
class SkipsBeforeItFilters(ProcessLoader):
    def load(self, states):
        super().load(states)
        self.taken = self.taken * len(self.indices()) // len(self.setup.source)


@mutant("CKPT-01", says="where the uninterrupted run gives")
class ResumesAtTheFirstWorker(ProcessLoader):
    def tasks(self, epoch):
        tasks = list(super().tasks(epoch))
        if self.setup.workers == 2 and self.taken // (self.setup.batch_size or 1) % 2:
            tasks[:2] = reversed(tasks[:2])
        return tasks


@mutant("CKPT-01", says="after step 25 .* more than once")
class SavesItsPlaceInTheCurrentWindow(ProcessLoader):
    def state(self):
        return {**super().state(), "taken": self.taken % 1024}


@mutant("CKPT-02", says="after the end .* skipped", report="https://github.com/meta-pytorch/data/issues/1437")
class SavesNoFinishedFlag(ProcessLoader):
    def state(self):
        return {**super().state(), "ended": False}


@mutant("CKPT-02", says="after the last step .* began again")
class WrapsItsCursorAtTheLastStep(ProcessLoader):
    def state(self):
        return {**super().state(), "taken": self.taken % len(self.share(self.indices(), *self.place()))}


@mutant("CKPT-02", says="before the first step")
class TakesACursorOfZeroForTheEnd(ProcessLoader):
    def state(self):
        return {**super().state(), "ended": self.ended or self.taken == 0}


@mutant("CKPT-02", says="asked for its state before it was iterated, .* AttributeError")
class HasNoStateUntilIterated(ProcessLoader):
    def epoch(self, number):
        self.iterated = True
        return super().epoch(number)

    def state(self):
        return {**super().state(), "iterated": self.iterated}


@mutant("CKPT-03", says="more than once")
class CountsFromWhereItResumed(ProcessLoader):
    resumed_at = (0, 0)

    def load(self, states):
        super().load(states)
        self.resumed_at = self.number, self.taken

    def state(self):
        epoch, taken = self.resumed_at
        return {**super().state(), "taken": self.taken - taken * (epoch == self.number)}


@mutant("CKPT-03", says="began again.* right until a resumed job was saved before it was iterated")
class ShowsALoadedStateOnlyOnceIterated(ProcessLoader):
    def state(self):
        return {**super().state(), "taken": 0} if self.resuming else super().state()


@mutant("CKPT-04", says=r"never delivered \(2 workers, epoch 2")
class SkipsInEveryLaterEpoch(ProcessLoader):
    skip = 0

    def load(self, states):
        super().load(states)
        self.skip = self.taken

    def tasks(self, epoch):
        self.taken = self.skip
        return super().tasks(epoch)


@mutant("CKPT-04", says=r"where the uninterrupted run gives .* epoch 2")
class CountsEpochsAnewAfterAResume(ProcessLoader):
    opened = 0

    def epoch(self, number):
        self.opened += 1
        return super().epoch(self.opened - 1)


@mutant("CKPT-05", says="where the uninterrupted run gives")
class ReseedsItsNextEpochWhenSaved(ProcessLoader):
    saved_in = frozenset()

    def state(self):
        self.saved_in |= {self.number}
        return super().state()

    def order(self, epoch):
        return super().order(epoch + 100 * (epoch - 1 in self.saved_in))


@mutant("CKPT-05", says="never delivered")
class FlushesAPrefetchedBatchWhenSaved(ProcessLoader):
    flush = False

    def state(self):
        self.flush = self.taken == 8
        return super().state()

    def deliver(self, results):
        for made in super().deliver(results):
            if not self.flush:
                yield made
            self.flush = self.flush and self.taken == 8


@mutant("CKPT-05", says="other random numbers from numpy than")
class DrawsFromNumpyWhenSaved(ProcessLoader):
    saves = 0

    def state(self):
        self.saves += 1
        return super().state()

    def seed_generators(self, key, index, worker):
        super().seed_generators(key, index, worker)
        np.random.random(self.saves)


@mutant("CKPT-06", says="with another seed .* more than once")
class KeepsItsOwnSeed(ProcessLoader):
    def load(self, states):
        super().load(states)
        self.seed = self.setup.seed or self.seed


@mutant("CKPT-06", says="31 samples instead of 23 .* more than once")
class ChecksOnlyThatTheDataDidNotShrink(ProcessLoader):
    def load(self, states):
        super().load([{**state, "size": max(state["size"], len(self.setup.source))} for state in states])


@mutant("CKPT-07", says="other random numbers from torch than")
class RestoresAllGeneratorsButTorchs(ProcessLoader):
    restored = False

    def load(self, states):
        super().load(states)
        self.restored = True

    def seed_generators(self, key, index, worker):
        super().seed_generators(key, index, worker)
        SEEDERS["torch"](mix(key, index, self.restored))


@mutant("CKPT-08", says="weights_only")
class KeepsANumpyNumberInItsState(ProcessLoader):
    def state(self):
        return {**super().state(), "taken": np.int64(self.taken)}


@mutant("CKPT-08", says="bytes for 12,000 samples")
class SavesABitForEachSampleSeen(ProcessLoader):
    def state(self):
        return {**super().state(), "seen": "1" * (self.taken // 8)}


@mutant("CKPT-08", says="bytes for 12,000 samples")
class PicklesItsSourceIntoItsState(ProcessLoader):
    def state(self):
        return {**super().state(), "source": pickle.dumps(self.setup.source)}


@mutant("CKPT-09", says="transformed 2,700 of them again")
class ReplaysWhatItSkips(ProcessLoader):
    def epoch(self, number):
        for index, _ in self.share(self.order(self.number), *self.place())[: self.taken * self.resuming]:
            self.fetch(index)
        return super().epoch(number)
