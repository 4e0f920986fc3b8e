"""Memory and descriptors with much data. `tox -e pretraining -- -s` prints the figures."""

import json
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from dataloader2._state import stored
from examples.pretrain import make_loader
from tests.reference.blocks import memory_job
from tests.reference.blocks.corpora import FORMATS, as_document, documents, write
from tests.reference.helpers import loader_of, numbers, on_ranks

pytestmark = pytest.mark.exhaustive

MB = 2**20


def private_memory():
    """Of this process and its workers, without what they share with the test."""
    return sum(each.memory_full_info().uss for each in [psutil.Process(), *psutil.Process().children()])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_is_flat_over_ten_times_the_data(tmp_path):
    results = []
    for copies in 8, 80:  # both large enough for blocks of the full size
        for suffix in memory_job.WEIGHTS:
            first = write(tmp_path / str(copies) / f"0.{suffix}", documents(0, 800, longest=2000))
            for number in range(1, copies):
                shutil.copy(first, first.with_name(f"{number}.{suffix}"))
        command = [sys.executable, "-m", memory_job.__name__, tmp_path / str(copies)]
        results.append(json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[3])))
    (small, few), (large, many) = results
    print(f"{small / MB:.0f} MB for {few:,} tokens, {large / MB:.0f} MB for {many:,}")
    assert many > 9.9 * few
    assert large < 1.2 * small


def test_ten_thousand_files_need_under_256_descriptors(tmp_path):
    for number in range(10_000):
        write(tmp_path / f"{number}.{FORMATS[number % len(FORMATS)]}", documents(number, 1))

    def job(rank):
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        options = {"length": 10, "batch_size": 10, "num_workers": 2, "seed": 0, "endless": False}
        with make_loader({tmp_path / "*": 1}, lambda row: [as_document(row)["id"]], **options) as loader:
            return sorted(token for batch in loader for token in batch["input_ids"].ravel().tolist())

    assert on_ranks(1, job) == [list(range(10_000))]


def test_a_billion_samples_start_and_resume_in_little_memory():
    def job(rank):
        graph, figures, state = numbers(10**9).global_shuffle().sharding_filter().batch(100), [], None
        for _ in range(2):
            before, began = psutil.Process().memory_full_info().uss, time.process_time()
            with loader_of(graph, state=state) as loader:
                next(iter(loader))
                figures.append((time.process_time() - began, private_memory() - before))
                saved = stored.read(state := loader.state_dict())
            state["randomness_state"] = stored.Writer(saved.positions[0], saved.graph).text(9_000_000)
        return figures

    (figures,) = on_ranks(1, job)
    print([f"{seconds:.3f} CPU seconds, {memory / MB:.1f} MB" for seconds, memory in figures])
    assert all(memory < 100 * MB for _, memory in figures)
