"""PACK: pipelines that mix corpora, tokenise them and pack the tokens."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

from loaderproof._checkers import tokens
from loaderproof._checkers.finding import Finding, where
from loaderproof._checkers.tokens import Stream, in_step_order
from loaderproof._harness.controller.harness import BrokeDown, Harness
from loaderproof._harness.errors import OtherFault
from loaderproof._history import History
from loaderproof._probes.documents import is_first
from loaderproof._scenarios.packing import Packed, PackedResize, Segment, Tokenized
from loaderproof._scenarios.resume import Cut
from loaderproof._suite.cases import Violated, assume, expect, requirement
from loaderproof_reports._text import count

# Four standard deviations of a share that is drawn at random for each document of the window.
_DOCUMENT_WINDOW, _DOCUMENT_TOLERANCE = 1000, 0.065
_TOKEN_WINDOW, _TOKEN_TOLERANCE = 50_000, 0.03
_MIXED_STEPS = 1200
# In the first pass over each corpus, and in the second or third.
_ENDLESS_CUTS, _COMPARED_STEPS = (7, 250), 30
_LATE_STEP = 3000
_STEPS_BETWEEN_RESIZES = 41

ENDLESS = Packed(feature="endless")


@dataclass(frozen=True)
class Run:
    history: History[Packed]
    folder: Path
    workdir: Path

    @property
    def stream(self) -> Stream:
        return tokens.stream_of(self.history)

    def states(self, step: int) -> tuple[Path, ...]:
        files = tuple(Cut(0, step).file(self.folder, rank) for rank in range(self.history.scenario.ranks))
        assume(all(file.exists() for file in files), f"the stream ended before step {step}")
        return files


def attempt(
    harness: Harness, scenario: Packed, segment: Segment, after: Run | None = None, repeat: int = 0
) -> Run:
    """A job that follows another reads the same files."""
    if (key := (Run, scenario, segment, repeat)) not in harness.memo:
        workdir = None if after is None else after.workdir
        with harness.start(scenario, repeat, inputs=segment, workdir=workdir) as job:
            harness.memo[key] = Run(job.history(), job.run_spec.folder, job.run_spec.workdir)
    found: Run = harness.memo[key]
    return found


def run(
    harness: Harness, scenario: Packed, segment: Segment, after: Run | None = None, repeat: int = 0
) -> Run:
    made = attempt(harness, scenario, segment, after, repeat)
    if made.history.breakdown:
        raise BrokeDown(scenario, made.history.breakdown)
    return made


def assume_repeatable(harness: Harness, scenario: Packed, first: Run, steps: int) -> None:
    again = run(harness, scenario, Segment(steps=steps), first, repeat=1)
    assume(again.stream == first.stream, "the stream differs even between two runs with the same seed")


@requirement(
    "PACK-01",
    [Packed(), Packed(ranks=3), Packed(ranks=2, workers=2, shuffle=False)],
    quick=[Packed(workers=2)],
)
def test_every_token_comes_once(harness: Harness, scenario: Packed) -> str:
    got, expected = in_step_order(run(harness, scenario, Segment()).stream), scenario.tokens
    expect(tokens.each_token_once(got, expected, f"in one epoch {where(scenario)}"))
    return f"the remainder is {len(expected) - len(got):,} of {len(expected):,} tokens"


def _mixed(harness: Harness, scenario: Packed) -> list[int]:
    steps = _MIXED_STEPS // scenario.ranks
    stream = run(harness, scenario, Segment(steps=steps)).stream
    if (taken := min(map(len, stream))) < steps:
        raise Violated(Finding(f"an endless mixture ended after {count(taken, 'step')} {where(scenario)}"))
    return in_step_order(stream)


@requirement("PACK-02", [replace(ENDLESS, ranks=2, workers=2)], quick=[ENDLESS])
def test_shares_of_samples(harness: Harness, scenario: Packed) -> None:
    got = _mixed(harness, scenario)
    assume(sum(map(is_first, got)) >= _DOCUMENT_WINDOW, "too few documents came to measure their shares")
    expect(tokens.shares(got, "document", _DOCUMENT_WINDOW, _DOCUMENT_TOLERANCE))


@requirement(
    "PACK-03",
    [Packed(feature="endless+token_shares", ranks=2, workers=2)],
    quick=[Packed(feature="endless+token_shares")],
)
def test_shares_of_tokens(harness: Harness, scenario: Packed) -> None:
    got = _mixed(harness, scenario)
    assume(len(got) >= _TOKEN_WINDOW, "too few tokens came to measure their shares")
    expect(tokens.shares(got, "token", _TOKEN_WINDOW, _TOKEN_TOLERANCE))


@requirement(
    "PACK-04",
    [replace(ENDLESS, size=240, shuffle=False), replace(ENDLESS, size=480, ranks=2, workers=2)],
    quick=[replace(ENDLESS, size=240)],
)
def test_an_endless_stream_resumes_exactly(harness: Harness, scenario: Packed) -> None:
    steps = max(_ENDLESS_CUTS) + _COMPARED_STEPS
    whole = run(harness, scenario, Segment(steps=steps, saves=_ENDLESS_CUTS))
    for cut in _ENDLESS_CUTS:
        resumed = run(harness, scenario, Segment(whole.states(cut), _COMPARED_STEPS), whole)
        due = [rank[cut : cut + _COMPARED_STEPS] for rank in whole.stream]
        assume(all(len(rank) == _COMPARED_STEPS and any(rank) for rank in due), "the stream ended too soon")
        if findings := list(
            tokens.same_steps(resumed.stream, due, f"resumed after step {cut} {where(scenario)}")
        ):
            assume_repeatable(harness, scenario, whole, steps)
            expect(findings)


@requirement("PACK-05", quick=[Packed(size=7500, counted=True)])
def test_a_resume_tokenises_little_again(harness: Harness, scenario: Packed) -> str:
    first = run(harness, scenario, Segment(steps=_LATE_STEP, saves=(_LATE_STEP,)))
    resumed = run(harness, scenario, Segment(first.states(_LATE_STEP), 1), first)
    seen, following = in_step_order(first.stream), in_step_order(resumed.stream)
    if not following or not set(seen).isdisjoint(following):
        raise OtherFault("the resume is wrong", "PACK-04")
    calls, documents = resumed.history.of(Tokenized)[0].documents, sum(map(is_first, seen))
    figures = f"the first batch after {documents:,} documents took {calls:,} calls of the tokeniser"
    if 2 * calls > documents:
        raise Violated(Finding(figures))
    return figures


def _resized(harness: Harness, case: PackedResize) -> Finding | None:
    """Checks what the jobs deliver. Returns the refusal, if one raised before its first step."""
    first = Packed(**{each.name: getattr(case, each.name) for each in fields(Packed)})
    sizes, step = [case.ranks, *map(int, case.resizes.split("+"))], _STEPS_BETWEEN_RESIZES
    runs = [run(harness, first, Segment(steps=step, saves=(step,)))]
    how, refusal = f"on {' and then '.join(map(str, sizes))} ranks {where(case)}", None
    for number, ranks in enumerate(sizes[1:], 2):
        states, job = runs[-1].states(step), replace(first, ranks=ranks)
        segment = Segment(states) if number == len(sizes) else Segment(states, step, (step,))
        runs.append(attempt(harness, job, segment, runs[0]))
        if (failure := runs[-1].history.breakdown) is not None:
            if failure.kind != "raised" or any(runs[-1].stream):
                raise BrokeDown(
                    case, replace(failure, message=f"resumed on {ranks} ranks, {failure.message}")
                )
            refusal = Finding(f"resumed on {ranks} ranks instead of {sizes[number - 2]}, {failure.message}")
            break
    streams = [each.stream for each in runs]
    check = tokens.no_token_twice if refusal else tokens.each_token_once
    findings = list(check(in_step_order(*streams), case.tokens, how))
    findings += [] if refusal else tokens.cut_documents_go_on(streams, how)
    if findings or refusal:
        control = attempt(harness, first, Segment(runs[0].states(step)), runs[0])
        wrong = any(tokens.each_token_once(in_step_order(streams[0], control.stream), case.tokens, how))
        assume(not (control.history.breakdown or wrong), "tokens are lost or repeated even with no resize")
    expect(findings)
    return refusal


_RESIZES = [
    PackedResize(ranks=3, resizes="2", shuffle=False),
    PackedResize(ranks=2, workers=1, resizes="4+1"),
]


@requirement("PACK-06", _RESIZES, quick=[PackedResize(ranks=2, resizes="3+1")])
def test_a_resize_keeps_every_token_or_is_refused(harness: Harness, scenario: PackedResize) -> str | None:
    return "the state is refused" if _resized(harness, scenario) else None


@requirement("PACK-07", _RESIZES, quick=[PackedResize(ranks=2, resizes="3+1")])
def test_any_resize_is_accepted(harness: Harness, scenario: PackedResize) -> None:
    expect(filter(None, [_resized(harness, scenario)]))


@requirement("PACK-08", [replace(ENDLESS, ranks=2, workers=2)], quick=[replace(ENDLESS, workers=3)])
def test_workers_do_not_change_a_packed_stream(harness: Harness, scenario: Packed) -> None:
    fewer, steps = replace(scenario, workers=1), 3 * _COMPARED_STEPS
    base = run(harness, fewer, Segment(steps=steps))
    assume(all(len(rank) == steps and any(rank) for rank in base.stream), "the stream ended too soon")
    more = run(harness, scenario, Segment(steps=steps), base)
    how = f"with {scenario.workers} workers instead of 1"
    if findings := list(tokens.same_steps(more.stream, base.stream, how)):
        assume_repeatable(harness, fewer, base, steps)
        expect(findings)
