"""The questions of someone who chooses a loader, and the answers that a result's cases support."""

from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from loaderproof_reports._analysis.explanations import breakdown_noun, short_reason, why_no_case
from loaderproof_reports._analysis.verdict import (
    Standing,
    case_standing,
    cases_by_requirement,
    fails_at_an_edge,
    narrowed,
    requirement_standing,
)
from loaderproof_reports._formats.conformance import CaseResult, ConformanceResult
from loaderproof_reports._text import count


@dataclass(frozen=True)
class Rule:
    """How a requirement bears on a question."""

    requirement: str
    exception: str
    """Completes "yes, except". It names a situation, so that it is true however the case failed."""
    wrong: str = ""
    """Completes "no:". Only a rule that has this can make the answer no."""
    follows: str = ""
    """A requirement without which this one cannot be met, or even be checked."""
    silent: str = ""
    """Takes the place of `wrong` where the result records that the run raised nothing."""


@dataclass(frozen=True)
class Question:
    key: str
    title: str
    meaning: str
    feature: str
    """The requirement that is unsupported where the loader does not offer this at all."""
    rules: tuple[Rule, ...]


QUESTIONS = (
    Question(
        "sharding",
        "Shards correctly?",
        "Ranks and workers divide an epoch with no sample lost or repeated beyond a stated remainder, and "
        "every rank takes the same number of steps.",
        "SHARD-01",
        (
            Rule("SHARD-01", "on several ranks", "ranks lose or repeat samples"),
            Rule("MP-01", "with workers", "workers lose or repeat samples"),
            Rule("SHARD-03", "for unequal steps across ranks"),
            Rule("SEED-06", "when the ranks' random states differ"),
            Rule("SHARD-02", "for needless drops or padding"),
            Rule("SHARD-10", "after an epoch that was left early"),
            Rule("SHARD-11", "on an endless stream"),
            Rule("SHARD-09", "under some launchers"),
            Rule("SHARD-07", "when built before the process group"),
            Rule("SHARD-08", "for a wrong length"),
            Rule("SHARD-06", "with fewer samples than ranks"),
            Rule("MP-03", "behind a very uneven filter"),
        ),
    ),
    Question(
        "reproducible",
        "Reproducible?",
        "The same seed gives the same order and the same random augmentation in a new process, while each "
        "epoch has an order of its own, and each worker has random numbers of its own.",
        "SEED-01",
        (
            Rule("SEED-01", "for the order", "the same seed gives another order"),
            Rule("SEED-03", "that epochs can repeat one order"),
            Rule("SEED-05", "that workers, ranks or epochs can share random numbers"),
            Rule("SEED-04", "for augmentation from global generators"),
            Rule("SEED-09", "when a worker is slow"),
            Rule("MP-02", "across start methods"),
        ),
    ),
    Question(
        "resume",
        "Resumes exactly?",
        "From a state saved at any step, a new process delivers what the uninterrupted run would have.",
        "CKPT-01",
        (
            Rule("CKPT-01", "in mid-epoch", "the resume goes wrong"),
            Rule("CKPT-03", "on repeated resumes"),
            Rule("CKPT-02", "at an epoch's start or end"),
            Rule("CKPT-10", "at an epoch's last step with set_epoch"),
            Rule("CKPT-04", "in later epochs"),
            Rule("ELASTIC-01", "after a rank is killed"),
            Rule("CKPT-05", "for the effect of saving a state"),
            Rule("CKPT-11", "after a peek at the first batch"),
            Rule("CKPT-07", "for random augmentation", follows="SEED-04"),
        ),
    ),
    Question(
        "resize",
        "Can the job be resized?",
        "A job that resumes on another number of ranks or workers gets exactly the samples that were left.",
        "ELASTIC-05",
        (
            # First, since most cases of the next pass by a refusal, which would read as resizes that work.
            Rule(
                "ELASTIC-05",
                "on other ranks",
                "a resume on other ranks is refused or wrong",
                silent="it loses or repeats samples with no error",
            ),
            Rule("ELASTIC-03", "for a wrong resume", "it neither refuses nor resumes correctly"),
            Rule("ELASTIC-04", "with another number of workers"),
            Rule("ELASTIC-06", "when a node leaves or joins"),
        ),
    ),
    Question(
        "crash",
        "Survives or reports a crashed worker?",
        "When a worker dies, the loader either still delivers everything or raises an error. It does not "
        "hang or end the epoch early. A yes does not say that training goes on.",
        "FAULT-03",
        (
            Rule("FAULT-03", "when a worker dies", "it hangs or loses samples"),
            Rule("FAULT-01", "for how it passes on an exception"),
            Rule("FAULT-06", "when another rank fails"),
            Rule("FAULT-05", "for some workers that fail to start"),
        ),
    ),
)
_RULES = {rule.requirement: rule for question in QUESTIONS for rule in question.rules}
# How the harness words a hang in which the loader keeps trying the planted fault again.
_RETRYING = "running into the same fault"


class Word(StrEnum):
    YES = "yes"
    EXCEPT = "yes, except"
    NO = "no"
    NOT_OFFERED = "not offered"
    NOT_FULLY_RUN = "not fully run"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Answer:
    word: Word
    detail: str = ""

    @property
    def separator(self) -> str:
        return "" if not self.detail else " " if self.word is Word.EXCEPT else ": "

    def __str__(self) -> str:
        return f"{self.word}{self.separator}{self.detail}"


def answer(question: Question, result: ConformanceResult) -> Answer:
    """A failure counts however little was run. A yes needs a verdict on every case of the question."""
    grouped = cases_by_requirement(result)
    cases = {rule: grouped.get(rule.requirement, []) for rule in question.rules}
    failing = {rule: own for rule, own in cases.items() if requirement_standing(own).failing}
    for rule, own in failing.items():
        if rule.wrong and not fails_at_an_edge(own):
            return Answer(Word.NO, _how_it_fails(rule, own, result))
    offered = grouped.get(question.feature, [])
    if requirement_standing(offered) is Standing.UNSUPPORTED and not narrowed(result, question.feature):
        return Answer(Word.NOT_OFFERED, _commonest_reason(offered))
    every = [case for own in cases.values() for case in own]
    if all(case.outcome in ("not_run", "error") for case in every):
        return Answer(
            Word.NOT_RUN, _commonest_reason(every) if every else why_no_case(result, question.feature)
        )

    excepted = {
        rule: own
        for rule, own in cases.items()
        if rule in failing
        or (
            requirement_standing(own) is Standing.NOT_RUN
            and bool(own)
            and requirement_standing(grouped.get(rule.follows, [])).failing
        )
    }
    exceptions = _joined([_exception(rule, own) for rule, own in excepted.items()])
    if gap := _gap(result, cases, excepted):
        return Answer(
            Word.NOT_FULLY_RUN, f"{gap}; what was run passes{exceptions and ', except '}{exceptions}"
        )
    if exceptions:
        return Answer(Word.EXCEPT, "; ".join(filter(None, [exceptions, _few_cases(offered)])))
    return Answer(Word.YES, _few_cases(offered))


def _few_cases(cases: list[CaseResult]) -> str:
    """A yes that rests on less than half of the cases says so."""
    unsupported = [case for case in cases if case.outcome == "unsupported"]
    if 2 * len(unsupported) <= len(cases):
        return ""
    run = len(cases) - len(unsupported)
    return f"only {run} of {len(cases)} cases could run ({_commonest_reason(unsupported)})"


def _gap(
    result: ConformanceResult, cases: dict[Rule, list[CaseResult]], excepted: dict[Rule, list[CaseResult]]
) -> str:
    """Why there are cases with no verdict, apart from those that a stated exception accounts for."""
    if result.selection.get("quick"):
        return "quick cases only"
    if result.exploration:
        return "random setups only"
    stated = {rule.requirement for rule in excepted}
    for rule, own in cases.items():
        if not own or narrowed(result, rule.requirement):
            return why_no_case(result, rule.requirement)
    undecided = [
        case
        for rule, own in cases.items()
        for case in own
        if case.outcome in ("not_run", "error") and (rule.wrong or rule not in excepted)
        if case.blocked_by not in stated or all(other.outcome != "pass" for other in own)
    ]
    if undecided:
        return f"no verdict on {count(len(undecided), 'case')} ({_commonest_reason(undecided)})"
    return "" if result.complete else "the run was interrupted"


def _failed_of(cases: list[CaseResult]) -> tuple[list[CaseResult], int]:
    decided = [case for case in cases if case.outcome in ("pass", "fail")]
    return [case for case in decided if case_standing(case).failing], len(decided)


def _how_it_fails(rule: Rule, cases: list[CaseResult], result: ConformanceResult) -> str:
    failed, decided = _failed_of(cases)
    # A result of version 1, which has no digest, does not record whether a run broke down.
    wrong = rule.silent if rule.silent and result.digest else rule.wrong

    def way(case: CaseResult) -> str:
        if case.outcome == "pass":
            return "it is flaky"
        if _RETRYING in case.message:
            return "a sample that always kills its worker is retried without end"
        return {"hang": "it hangs", "crash": "it ends with an error", "": wrong}[breakdown_noun(case)]

    total = count(decided, "quick case" if result.selection.get("quick") else "case")
    (commonest, times), *others = Counter(map(way, failed)).most_common()
    return _joined([f"{commonest} in {times} of {total}", *(f"{words} in {n}" for words, n in others)])


def _exception(rule: Rule, cases: list[CaseResult]) -> str:
    failed, decided = _failed_of(cases)
    # What no rerun repeats may strike anywhere, and need have nothing to do with the case's situation.
    if len(failed) == 1 and failed[0].intermittent and not failed[0].failed_reruns:
        return f"for a rare {breakdown_noun(failed[0]) or 'failure'} that no rerun repeated"
    if not failed:  # Its cases had no verdict, so the fault is that of the requirement that it follows.
        return _RULES[rule.follows].exception
    return f"{rule.exception} in {len(failed)} of {count(decided, 'case')}" if rule.wrong else rule.exception


def _joined(exceptions: list[str]) -> str:
    """The gravest come first, so a long list may end in a number."""
    if len(exceptions) > 3:
        exceptions[2:] = [f"in {len(exceptions) - 2} more ways"]
    return ", and ".join([", ".join(exceptions[:-1]), exceptions[-1]] if exceptions[1:] else exceptions)


def _commonest_reason(cases: list[CaseResult]) -> str:
    return Counter(short_reason(case.message) for case in cases).most_common(1)[0][0]
