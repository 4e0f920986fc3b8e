"""A correct loader for PACK: all ranks work out one order of documents, and take them in turn."""

import itertools

import numpy as np

from loaderproof import Adapter, Promises, Unsupported


class TokenLoader(Adapter):
    """Its own adapter and reader. Its state holds the tokens that fill no batch yet."""

    def promises(self, setup):
        if setup.packing is None:
            raise Unsupported("it only packs")
        return Promises(features={"packing", "endless", "token_shares"})

    def open(self, setup, states=None):
        loader = type(self)()
        loader.setup, loader.packing = setup, setup.packing
        loader.taken, loader.held, loader.earlier = 0, [], []
        if states is not None:
            loader.load(states)
        return loader

    def corpus(self, number):
        documents = self.packing.corpora[number]
        for repeat in itertools.count() if self.setup.endless else [0]:
            order = np.random.default_rng([self.setup.seed, number, repeat]).permutation(len(documents))
            yield from (documents[int(n)] for n in (order if self.setup.shuffle else sorted(order)))

    def weights(self):
        return self.packing.weights

    def size(self, document):
        return len(document["text"].split()) if self.setup.token_shares else 1

    def mixed(self):
        corpora = {number: self.corpus(number) for number in range(len(self.packing.corpora))}
        given = dict.fromkeys(corpora, 0)
        while corpora:
            number = min(corpora, key=lambda number: given[number] / self.weights()[number])
            if (document := next(corpora[number], None)) is None:
                del corpora[number]
            else:
                given[number] += self.size(document)
                yield document

    def order(self):
        """The mixture has a period, which the ranks' turns must not fall in with."""
        documents, generator = self.mixed(), np.random.default_rng(0)
        while window := list(itertools.islice(documents, 30)):
            yield from generator.permutation(window)

    def unseen(self):
        documents = self.order()
        for taken in self.earlier:
            documents = left_by(documents, taken)
        return documents

    def own(self):
        documents = itertools.islice(self.unseen(), self.setup.rank, None, self.setup.world_size)
        return itertools.islice(documents, self.taken, None)

    def tokenize(self, document):
        return self.setup.transform(document)

    def epoch(self, number):
        size, documents = self.setup.batch_size * self.packing.length, self.own()
        while True:
            while len(self.held) < size and (document := next(documents, None)) is not None:
                self.taken, self.held = self.taken + 1, self.held + self.tokenize(document)
            if not self.held:
                return
            batch, self.held = self.held[:size], self.held[size:]
            yield {"input_ids": np.pad(batch, (0, size - len(batch))).reshape(-1, self.packing.length)}

    def state(self):
        return {"taken": self.taken, "held": self.held, "earlier": self.earlier}

    def load(self, states):
        if len(states) == self.setup.world_size:
            vars(self).update(states[self.setup.rank])
        else:
            self.resize(states)

    def resize(self, states):
        self.earlier = [*states[0]["earlier"], [state["taken"] for state in states]]
        mine = states[self.setup.rank :: self.setup.world_size]
        self.held = [token for state in mine for token in state["held"]]

    def close(self):
        pass


def left_by(documents, taken):
    return (each for n, each in enumerate(documents) if n // len(taken) >= taken[n % len(taken)])
