"""Jobs under the hooks of `watch`, in processes that are forked from the tests, which have imported torch."""

import json
import multiprocessing
import os
import sys

import torch

from loaderproof._audit.command import check_folder
from loaderproof._audit.data import no_progress
from loaderproof._audit.options import Options
from loaderproof._audit.watch import job_environment
from loaderproof._remote.audit.watching import hooks
from loaderproof._remote.audit.watching.startup.sitecustomize import VARIABLE
from tests.cli.conftest import DEADLINE
from tests.reference.helpers import on_ranks


def _watch(folder, options):
    settings = json.loads(job_environment(folder / "records", Options(**options))[VARIABLE])
    os.chdir(folder)
    for name in ("torch", "dataloader2"):
        if name in sys.modules:
            hooks.patch(sys.modules[name], settings)


def start_together(folder, job, ranks, watched=True, **options):
    """One start with the ranks in a gloo group. Gives what each returns."""

    def run(rank):
        if watched:
            _watch(folder, options)
        return job(rank, ranks)

    return on_ranks(ranks, run)


def start(folder, job, ranks=2, local_size=None, **options):
    """One start of `job(rank, world_size)`. The ranks run in turn, the one that saves checkpoints last."""

    def run(rank):
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_RANK=str(rank % (local_size or ranks)))
        torch.set_num_threads(1)
        _watch(folder, options)
        job(rank, ranks)

    for rank in reversed(range(ranks)):
        process = multiprocessing.get_context("fork").Process(target=run, args=(rank,))
        process.start()
        process.join(DEADLINE)
        assert process.exitcode == 0


def train(batch=None):
    torch.ones((), requires_grad=True).backward()


def verdicts(folder, outcome="fail", **options):
    """For each requirement with that outcome, what is said of it."""
    found = {}
    for audited in check_folder(folder / "records", Options(**options), no_progress):
        for verdict in audited.having(outcome):
            found[verdict.requirement] = (
                found.get(verdict.requirement, "") + f"{verdict.message}. {verdict.fix}\n"
            )
    return found


def assert_finds(folder, expected, **options):
    found = verdicts(folder, **options)
    assert set(found) == set(expected), found
    for id, words in expected.items():
        assert words in found[id]
