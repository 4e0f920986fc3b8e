"""Seeing a job to its end, and giving each way in which it can fail its status."""

from collections.abc import Iterator
from contextlib import contextmanager

from loaderproof import Unsupported
from loaderproof.bench_api import Done, HarnessError, HostShort, Job, Raised, wait_until
from loaderproof_bench._remote.consumer import Misread
from loaderproof_bench._remote.round import Round
from loaderproof_reports._formats.benchmarks import Measurement, Status

# A loader that is closed in mid-epoch gets this long to remove its files. The suite checks closing.
_CLOSE_SECONDS = 0.25


class RowFailed(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


def finish(job: Job[Round], patience: float) -> None:
    """Raises Unsupported, HarnessError or RowFailed unless every rank did all its work."""
    job.wait(patience=patience)
    if job.all_ranks(Done):
        wait_until(job.closed, _CLOSE_SECONDS)
        return
    if breakdown := job.history().breakdown:
        print(breakdown.message, *breakdown.evidence.values(), sep="\n")  # into pytest's log
        if misread := [event for event in job.of(Raised) if event.type == Misread.__name__]:
            raise RowFailed("wrong_checksum", misread[0].message)
        raise RowFailed("hang" if breakdown.kind == "hung" else "crash", breakdown.message)


@contextmanager
def recording_failure(measurement: Measurement) -> Iterator[None]:
    """A failure becomes the row's status, and the run goes on."""
    status: Status
    try:
        yield
        return
    except RowFailed as failure:
        status, message = failure.status, str(failure)
    except Unsupported as refusal:
        status, message = "unsupported", str(refusal)
    except HostShort as shortage:
        status, message = "not_run", str(shortage)
    except HarnessError as error:
        status, message = "error", str(error)
    measurement.status, measurement.message, measurement.rounds = status, message, {}
