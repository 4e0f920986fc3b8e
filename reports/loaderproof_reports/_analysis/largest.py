"""How large the jobs were that a result's verdicts rest on."""

from collections.abc import Iterable, Mapping

from loaderproof_reports._formats.conformance import CaseResult
from loaderproof_reports._text import count, listing

_NOUNS = {"ranks": "rank", "nodes": "node", "workers": "worker", "samples": "sample", "epochs": "epoch"}


def largest_job(cases: Iterable[CaseResult]) -> dict[str, int]:
    """The most of each dimension, among the cases that passed or failed."""
    largest: dict[str, int] = {}
    for case in cases:
        if case.outcome in ("pass", "fail"):
            largest |= {name: max(value, largest.get(name, 0)) for name, value in case.job.items()}
    return largest


def job_in_words(job: Mapping[str, int]) -> str:
    parts = [count(job[name], noun) for name, noun in _NOUNS.items() if name in job]
    parts += [f"batches of {job['batch_size']:,}"] if "batch_size" in job else []
    return f"{listing(parts)}, each in at least one case"
