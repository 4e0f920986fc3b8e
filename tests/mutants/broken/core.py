import os
import time
import weakref

import numpy as np
import torch

from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant


class BatchesInEachWorker(ProcessLoader):
    """Not a fault by itself: each worker batches a share of its own."""

    def batches(self, share):
        count = max(self.setup.workers, 1)
        return [
            batch for worker in range(count) for batch in ProcessLoader.batches(self, share[worker::count])
        ]


@mutant("CORE-01", says="of 1 sample, 0 was never delivered")
class LosesALoneSample(ProcessLoader):
    def indices(self):
        return [] if len(self.setup.source) == 1 else super().indices()


@mutant("CORE-01", says="of 200 samples.* never delivered")
class CountsInSevenBits(ProcessLoader):
    def indices(self):
        return [index % 128 for index in super().indices()]


@mutant("CORE-01", says="changed content", report="https://github.com/pytorch/pytorch/issues/1919")
class SharesOneFileOffset(ProcessLoader):
    """Forked workers seek and read through one descriptor."""

    def start(self, setup):
        super().start(setup)
        path = setup.workdir / "checks"
        path.write_bytes(np.array([sample["check"] for sample in setup.source] * 2).tobytes())
        self.descriptor = os.open(path, os.O_RDONLY)

    def fetch(self, index):
        os.lseek(self.descriptor, 8 * index, os.SEEK_SET)
        time.sleep(0.002)
        check = int.from_bytes(os.read(self.descriptor, 8), "little")
        return self.setup.transform({**self.setup.source[index], "check": check})


@mutant("CORE-01", says="never delivered")
class TakesFilesForEqual(ProcessLoader):
    features = ProcessLoader.features | {"file_sizes"}

    def indices(self):
        sizes = self.setup.file_sizes
        return super().indices()[: None if sizes is None else len(sizes) * min(sizes)]


@mutant("CORE-02", says="10 came before 2")
class SortsAsText(ProcessLoader):
    def indices(self):
        return sorted(super().indices(), key=lambda index: str(index) if index < 11 else "z")


@mutant("CORE-02", says="epoch 2")
class ReversesTheThirdEpoch(ProcessLoader):
    def order(self, epoch):
        return super().order(epoch)[:: -1 if epoch == 2 else 1]


@mutant("CORE-03", says="one held 5")
class FoldsTheTailIntoTheLastBatch(ProcessLoader):
    def batches(self, share):
        batches = super().batches(share)
        if self.setup.batch_size and len(batches) > 1 and len(batches[-1]) == 1:
            return [*batches[:-2], batches[-2] + batches[-1]]
        return batches


@mutant(
    "CORE-03",
    says="at most 4 may go",
    report=(
        "https://github.com/meta-pytorch/data/issues/1180",
        "https://github.com/google/grain/issues/1129",
    ),
)
class DropsATailInEachWorker(BatchesInEachWorker):
    pass


@mutant("CORE-03", says="states at most 1")
class ShortBatchFromEachWorker(BatchesInEachWorker):
    pass


@mutant("CORE-04", says="never delivered.*epoch 1")
class ExhaustedAfterOneEpoch(ProcessLoader):
    def order(self, epoch):
        return [] if epoch else super().order(epoch)


@mutant("CORE-04", says="raised OSError.*epoch 2")
class CrashesInTheThirdEpoch(ProcessLoader):
    def order(self, epoch):
        if epoch == 2 and self.setup.workers:
            raise OSError("too many open files")
        return super().order(epoch)


@mutant("CORE-05", says="more than once")
class KeepsStaleResults(ProcessLoader):
    def results(self, tasks):
        while self.pool is not None and self.pool.owed:
            yield (None, []), self.pool.result()
        yield from super().results(tasks)


@mutant("CORE-05", says="never delivered")
class ContinuesTheAbandonedEpoch(ProcessLoader):
    def epoch(self, number):
        self.resuming = number > 0 and not self.ended
        return super().epoch(number)


@mutant("CORE-06", says="len is", report="https://github.com/Lightning-AI/litData/issues/402")
class LengthIgnoresWorkerTails(BatchesInEachWorker):
    def length(self):
        return -(-len(self.indices()) // (self.setup.batch_size or 1))


@mutant("CORE-06", says="len is 60")
class LengthIgnoresTheFilter(ProcessLoader):
    def length(self):
        return len(self.setup.source) if self.setup.filter else super().length()


@mutant("CORE-07", says="not in the data")
class KeepsItsSourceInAGlobal(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        type(self).source = setup.source

    def fetch(self, index):
        return self.setup.transform(self.source[index % len(self.source)])


@mutant("CORE-07", says="beside another loader")
class SharesOneShuffleGenerator(ProcessLoader):
    def start(self, setup):
        super().start(setup)
        type(self).generator = np.random.default_rng(setup.seed)

    def order(self, epoch):
        return self.generator.permutation(self.indices()).tolist()


@mutant("CORE-08", says="held batches had changed")
class ReusesTheBatchList(ProcessLoader):
    def deliver(self, results):
        shared = []
        for batch in super().deliver(results):
            if isinstance(batch, list):
                shared[:] = batch
            yield shared if isinstance(batch, list) else batch


@mutant("CORE-08", says="held arrays had changed|held views had changed")
class RecyclesUnderAView(ProcessLoader):
    """Reuses a buffer once its tensor is gone, although views of it live."""

    def deliver(self, results):
        free = []
        for sample in super().deliver(results):
            if isinstance(sample, dict) and isinstance(sample.get("tensor"), torch.Tensor):
                buffer = free.pop() if free else np.empty(len(sample["tensor"]), np.int64)
                buffer[:] = sample["tensor"].numpy()
                sample["tensor"] = torch.from_numpy(buffer)
                weakref.finalize(sample["tensor"], free.append, buffer)
            yield sample


class Converts(ProcessLoader):
    def fetch(self, index):
        sample = super().fetch(index)
        if not isinstance(sample["payload"], list):
            return sample
        return {**sample, "payload": [self.convert(part) for part in sample["payload"]]}


@mutant("CORE-09", says="made as a torch.float32 tensor of shape \\(300, 20\\)")
class IgnoresStrides(Converts):
    def convert(self, part):
        if isinstance(part, torch.Tensor) and part.dim() == 2 and part.T.is_contiguous():
            return part.T.reshape(part.shape)
        return part


@mutant("CORE-09", says="made as a torch.bfloat16")
class WidensBfloat16(Converts):
    def convert(self, part):
        return part.float() if getattr(part, "dtype", None) is torch.bfloat16 else part


@mutant("CORE-09", says="shape \\(\\)")
class GivesScalarsADimension(Converts):
    def convert(self, part):
        return np.ascontiguousarray(part) if isinstance(part, np.ndarray) else part


@mutant("CORE-09", says="bytes of hash")
class CutsLargeMessages(Converts):
    def convert(self, part):
        return part[: 2**20] if isinstance(part, bytes) else part
