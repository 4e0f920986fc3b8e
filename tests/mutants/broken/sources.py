"""Faults that need a stream, a cache, a folder, or a dataset or transform with a state of its own."""

import warnings

from tests.mutants.correct.common import reseed
from tests.mutants.correct.processes import ProcessLoader
from tests.mutants.frame import mutant


@mutant("CORE-05", says="never delivered")
class CachesAnAbandonedPass(ProcessLoader):
    def through_cache(self, results):
        if self.cached is not None:
            yield from self.cached
            return
        self.cached = []
        for result in results:
            self.cached.append(result)
            yield result


@mutant("SEED-13", says="gave two workers the same numbers")
class CopiesTheTransformsGenerator(ProcessLoader):
    def seed_transform(self, key, index):
        pass


@mutant("SEED-13", says="gave epochs 0 and 1 the same numbers")
class SeedsTheTransformByIndexAlone(ProcessLoader):
    def seed_transform(self, key, index):
        reseed(getattr(self.setup.transform, "generator", None), index)


@mutant("SEED-13", says="with no warning")
class WarnsOfGeneratorsRegardless(CopiesTheTransformsGenerator):
    def start(self, setup):
        warnings.warn("a transform may own a generator", stacklevel=1)
        super().start(setup)


@mutant("MP-08", says="still at epoch 0")
class TellsOnlyItsOwnDataset(ProcessLoader):
    """The workers persist, with the copies that they got in the first epoch."""

    def epoch(self, number):
        if self.setup.source_epoch:
            self.setup.source.set_epoch(number)
        return super().epoch(number)

    def tell_source(self, epoch):
        pass


@mutant("SHARD-12", says="already splits itself by rank.*never delivered, and no error")
class SplitsASplitStream(ProcessLoader):
    def read_stream(self, stream):
        return sorted(stream, key=lambda sample: sample["id"])


@mutant("SHARD-12", says="shuffles itself.*more than once, and no error")
class EachWorkerShufflesTheStream(ProcessLoader):
    def read_stream(self, stream):
        self.stream, self.own = stream, None
        return super().read_stream(stream)

    def fetch(self, index):
        self.own = self.own or list(self.stream)  # after this worker's generators were seeded
        return self.setup.transform(self.own[index])


@mutant("SHARD-12", says="the error came too late")
class ComplainsOfTheStreamAfterwards(EachWorkerShufflesTheStream):
    def deliver(self, results):
        ids = []
        for sample in super().deliver(results):
            ids.append(sample["id"])
            yield sample
        if len(set(ids)) < len(ids):
            raise ValueError("the workers saw different streams")


@mutant("SHARD-12", says="cannot be read twice alike")
class RefusesTimestamps(ProcessLoader):
    def read_stream(self, stream):
        if list(stream) != list(stream):
            raise ValueError("the stream cannot be read twice alike")
        return super().read_stream(stream)


@mutant("CKPT-06", says="instead of 24.*(never delivered|more than once)")
class ChecksNoListedFolder(ProcessLoader):
    """A listing has no length, so the state's is not compared with it."""

    features = ProcessLoader.features | {"file_sizes", "listed_files"}

    def load(self, states):
        size = {"size": len(self.setup.source)} if self.setup.listed_files else {}
        super().load([state | size for state in states])
