"""Checks of packed streams. A stream is a list for each rank of the tokens of each step."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest

from loaderproof._checkers.finding import Finding, Findings
from loaderproof._history import History
from loaderproof._probes.documents import WEIGHTS, corpus_of, document_of, is_first, tokens_of
from loaderproof._scenarios.packing import Packed, Tokens
from loaderproof_reports._text import count

Stream = list[list[list[int]]]

# Of the tokens, for incomplete rows, batches and steps. In the cases that is about 15 batches.
REMAINDER = 0.02


def stream_of(history: History[Packed]) -> Stream:
    ranks: Stream = [[] for _ in range(history.scenario.ranks)]
    for event in history.of(Tokens):
        ranks[event.rank].append(
            [token for first, size in event.runs for token in range(first, first + size)]
        )
    return ranks


def in_step_order(*streams: Stream) -> list[int]:
    steps = (step for stream in streams for step in zip_longest(*stream, fillvalue=()))
    return [token for step in steps for batch in step for token in batch]


def no_token_twice(tokens: Iterable[int], expected: Collection[int], how: str) -> Findings:
    counts = Counter(tokens)
    if foreign := sorted(counts.keys() - set(expected)):
        yield Finding(
            f"{how}, {count(len(foreign), 'token')} came that no document has", {"tokens": foreign[:9]}
        )
    if repeated := [token for token, times in counts.items() if times > 1]:
        message = f"{how}, {len(repeated):,} of {len(expected):,} tokens came more than once"
        yield Finding(message, {"documents": _documents(repeated)})


def each_token_once(tokens: Sequence[int], expected: Collection[int], how: str) -> Findings:
    yield from no_token_twice(tokens, expected, how)
    if len(lost := set(expected).difference(tokens)) > REMAINDER * len(expected):
        whole = sum(map(is_first, lost))
        kind = ", mostly the ends of documents" if 2 * whole < len(set(map(document_of, lost))) else ""
        message = f"{how}, {len(lost):,} of {len(expected):,} tokens never came{kind}"
        yield Finding(message, {"documents": _documents(lost), "allowed": int(REMAINDER * len(expected))})


def cut_documents_go_on(streams: Sequence[Stream], how: str) -> Findings:
    """What a packer holds at a checkpoint is too little to exceed the remainder, so it is looked for apart.

    The rest of a cut document may happen to be the remainder, but not most of those that were cut.
    """
    everything, cut = set(in_step_order(*streams)), set[int]()
    for stream in streams[:-1]:
        cut |= {document_of(steps[-1][-1]) for steps in stream if steps and steps[-1]}
    unfinished = [document for document in cut if not everything.issuperset(tokens_of(document))]
    if len(unfinished) > max(1, len(cut) // 2):
        message = (
            f"{how}, the rest of {len(unfinished)} of the {len(cut)} documents that were open never came"
        )
        yield Finding(message, {"documents": sorted(unfinished)})


def shares(tokens: Sequence[int], unit: str, window: int, tolerance: float) -> Findings:
    """Over windows that overlap by half. `unit` is "token" or "document"."""
    corpora = [corpus_of(document_of(token)) for token in tokens if unit == "token" or is_first(token)]
    for start in range(0, len(corpora) - window + 1, window // 2):
        counts = Counter(corpora[start : start + window])
        for corpus, weight in enumerate(WEIGHTS):
            if abs((share := counts[corpus] / window) - weight) > tolerance:
                yield Finding(
                    f"a corpus with the weight {weight:.0%} has {share:.0%} of {unit}s {start:,} to "
                    f"{start + window:,}",
                    {"corpus": corpus, "tolerance": tolerance},
                )


def same_steps(got: Stream, due: Stream, how: str) -> Findings:
    for rank, (ours, theirs) in enumerate(zip(got, due, strict=True)):
        for step, (batch, expected) in enumerate(zip_longest(ours, theirs), 1):
            if batch != expected:
                place = f"step {step}" + f" of rank {rank}" * (len(got) > 1)
                evidence = {"documents": _documents(batch or ()), "expected": _documents(expected or ())}
                yield Finding(
                    f"{how}, {place} {'is missing' if batch is None else 'has other tokens'}", evidence
                )
                break


def _documents(tokens: Iterable[int]) -> list[int]:
    return sorted(set(map(document_of, tokens)))[:20]
