"""How large the jobs were that a result's verdicts rest on."""

from collections.abc import Iterable, Mapping

from loaderproof_reports._formats.conformance import CaseResult, ConformanceResult
from loaderproof_reports._text import count, listing

_NOUNS = {"ranks": "rank", "nodes": "node", "workers": "worker", "samples": "sample", "epochs": "epoch"}
_PARAMS = {"size": "samples"} | {name: name for name in ("ranks", "workers", "epochs", "batch_size")}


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


def largest_job_tested(*results: ConformanceResult) -> str:
    """Over all of these results. It is empty if none of them ran a job."""
    jobs = [result.largest_job or largest_job(map(_with_job, result.cases)) for result in results]
    names = {name for job in jobs for name in job}
    largest = {name: max(job.get(name, 0) for job in jobs) for name in names}
    bound = "" if any(result.largest_job for result in results) else "at least "
    return bound + job_in_words(largest) if largest else ""


def _with_job(case: CaseResult) -> CaseResult:
    """Early results record no job, but a case's params hold whatever is not the default."""
    job = {_PARAMS[k]: value for k, value in case.params.items() if k in _PARAMS and type(value) is int}
    return case.model_copy(update={"job": job})
