"""Corpora whose every token says which document it is from, and where in it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaderproof._probes.touches import touch

WEIGHTS = (0.5, 0.3, 0.2)
PADDING = 0
_PER_DOCUMENT = 1024
# The corpora differ in length, so that shares of tokens are far from shares of samples.
_LONGEST = (40, 90, 140)


def corpus_of(document: int) -> int:
    return document % len(WEIGHTS)


def document_of(token: int) -> int:
    return token // _PER_DOCUMENT


def is_first(token: int) -> bool:
    return token % _PER_DOCUMENT == 1


def tokens_of(document: int) -> range:
    """One document in eleven is several rows long."""
    length = 1 + document * 2654435761 % 2**32 // 7 % _LONGEST[corpus_of(document)]
    first = document * _PER_DOCUMENT + 1
    return range(first, first + (3 * length + 130 if document % 11 == 5 else length))


@dataclass(frozen=True)
class Documents:
    ids: range

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"id": (document := self.ids[index]), "text": "word " * len(tokens_of(document))}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))


@dataclass(frozen=True)
class Tokenize:
    touches: Path | None = None

    def __call__(self, sample: Any) -> list[int]:
        if self.touches is not None:
            touch(self.touches, int(sample["id"]))
        return list(tokens_of(int(sample["id"])))
