"""Faults of pipelines that mix, tokenise and pack."""

import itertools

from tests.mutants.correct.packing import TokenLoader
from tests.mutants.frame import mutant


@mutant("PACK-01", says="tokens never came, mostly the ends of documents")
class TruncatesLongDocuments(TokenLoader):
    def tokenize(self, document):
        return super().tokenize(document)[: self.packing.length]


@mutant("PACK-01", says="tokens came more than once", first="ranks")
class PacksEverythingOnEveryRank(TokenLoader):
    def own(self):
        return itertools.islice(self.unseen(), self.taken, None)


@mutant("PACK-01", says="tokens never came")
class StopsWithTheFirstCorpus(TokenLoader):
    def mixed(self):
        return itertools.islice(super().mixed(), 2 * len(self.packing.corpora[0]))


@mutant("PACK-02", says="the weight 50% has 33% of documents")
class MixesCorporaEvenly(TokenLoader):
    def weights(self):
        return 1, 1, 1


@mutant("PACK-02", says="the weight 50% has 4.% of documents")
class NeverRepeatsTheFirstCorpus(TokenLoader):
    def corpus(self, number):
        return itertools.islice(super().corpus(number), None if number else len(self.packing.corpora[0]))


@mutant("PACK-02", says="an endless mixture ended")
class EndsAnEndlessMixture(TokenLoader):
    def corpus(self, number):
        return itertools.islice(super().corpus(number), len(self.packing.corpora[number]))


@mutant("PACK-02", says="the weight 50% has 5.% of documents", first="ranks")
class GivesOneRankAllOfACorpus(TokenLoader):
    def order(self):
        return self.mixed()


@mutant("PACK-03", says="the weight 50% has ..% of tokens")
class WeighsDocumentsForTokens(TokenLoader):
    def size(self, document):
        return 1


@mutant("PACK-04", says="after step 7 .* step 1 has other tokens")
class ForgetsWhatThePackerHeld(TokenLoader):
    def state(self):
        return super().state() | {"held": []}


@mutant("PACK-04", says="after step 250 .* has other tokens")
class ResumesInTheFirstPass(TokenLoader):
    def state(self):
        return super().state() | {"taken": self.taken % len(self.setup.source)}


@mutant("PACK-05", says="calls of the tokeniser")
class TokenisesTheEpochAgain(TokenLoader):
    def own(self):
        for document in itertools.islice(self.unseen(), self.taken):
            self.tokenize(document)
        return super().own()


@mutant("PACK-06", says="documents that were open never came")
class DropsCutDocumentsAtAResize(TokenLoader):
    def resize(self, states):
        super().resize(states)
        self.held = []


@mutant("PACK-06", says="tokens came more than once")
class KeepsItsOwnCountAtAResize(TokenLoader):
    def resize(self, states):
        vars(self).update(states[self.setup.rank % len(states)])


@mutant("PACK-07", says="resumed on 3 ranks instead of 2, .*must divide")
class ResizesOnlyToADivisor(TokenLoader):
    def resize(self, states):
        if len(states) % self.setup.world_size:
            raise ValueError("the new world size must divide the old")
        super().resize(states)


@mutant("PACK-08", says="with 3 workers instead of 1, step 1 has other tokens")
class PacksInEachWorker(TokenLoader):
    def own(self):
        documents, workers = super().own(), max(self.setup.workers, 1)
        while buffer := list(itertools.islice(documents, 24)):
            yield from (each for worker in range(workers) for each in buffer[worker::workers])
