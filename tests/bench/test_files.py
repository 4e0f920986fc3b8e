"""The workloads of files: their server, their recipes, and the checksum that holds a recipe to its work."""

import http.client
import os
import random
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

import numpy as np
import pytest

from loaderproof import Unsupported, load_adapter
from loaderproof_bench import Files, Recipe
from loaderproof_bench._measure import file_server
from loaderproof_bench._measure.file_row import FileRow
from loaderproof_bench._measure.plan import Configuration, Plan
from loaderproof_bench._measure.row import Candidate
from loaderproof_bench._recipes import recipes_of, stages
from loaderproof_bench._remote import file_round
from loaderproof_bench._remote.consumer import Consumer, Misread, TokenConsumer, content_of, shuffle_caveat
from loaderproof_bench._workloads.shards import Shards
from loaderproof_bench._workloads.text import VOCABULARY, Text
from tests.docs.manual import blocks


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    Shards(data).prepare()
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(file_server, "LATENCY", 0),
        file_server.serving(Shards(data).home) as url,
    ):
        yield data, url


def row_of(workload, served, variant="default", adapter=None):
    def promises(scenario):
        return scenario.negotiate(adapter, Path())[1]

    harness = SimpleNamespace(description={"version": ""}, promises=promises)
    plan = Plan(targets=[], out=Path(), rounds=1, round_seconds=0.001)
    row = FileRow(
        Candidate("mine", harness), variant, Configuration(workload.name, workload, 1, 0, 8), plan, *served
    )
    row._workload.write_files(4, workload.fewest_a_file)
    return row


def fault_of(row, batches):
    workload, size = row._workload, row.round.size
    if workload.length:
        consumer = TokenConsumer(workload.length, VOCABULARY, size)
    else:
        samples = [workload.transform({"id": index}) for index in range(size)]
        consumer, row._contents = (
            Consumer(samples[0], "id", size, batched=True),
            [content_of(s, "id") for s in samples],
        )
    consumer.order = []
    consumer.consume(iter(batches))
    return row._fault([consumer.seen], [{"content": consumer.content}]) or shuffle_caveat(consumer.order)


def batches_of(row, recipe):
    workload = row._workload
    reader = recipe.open(
        Files(
            paths=row.round.paths,
            transform=workload.process,
            batch_size=8,
            length=workload.length,
            shuffle_buffer=8,
        )
    )
    batches = [
        {key: np.array(np.asarray(value)) for key, value in batch.items()} for batch in reader.epoch(0)
    ]
    reader.close()
    return batches


@pytest.mark.parametrize("name", ["reference", "reference-dataset", "torch", "torch-datapipe"])
@pytest.mark.parametrize("workload", [Text, Shards])
def test_each_recipe_delivers_its_files_shuffled(name, workload, served):
    row = row_of(workload, served)
    for recipe in recipes_of(load_adapter(name))[workload.name]:
        assert fault_of(row, batches_of(row, recipe)) == "", recipe.description


@pytest.mark.parametrize("workload", [Text, Shards])
def test_a_recipe_that_does_less_or_other_work_is_caught(workload, served):
    row = row_of(workload, served)
    batches = batches_of(row, recipes_of(load_adapter("torch"))[workload.name][0])
    assert "never came" in fault_of(row, batches[3:])
    assert "more often" in fault_of(row, [*batches, batches[0]])
    batches[1]["input_ids" if workload.length else "image"][0] = 7
    assert fault_of(row, batches).startswith(("1,024 tokens came more", "the values read"))


def test_the_manuals_recipe_passes(served):
    exec(blocks("docs/benchmark-recipes.md", "python")[0], names := {})
    row = row_of(Text, served)
    assert fault_of(row, batches_of(row, names["Mine"].recipes["text"][0])) == ""


def test_rows_of_another_length_are_refused(served):
    with pytest.raises(Misread, match="rows of 1024 tokens"):
        fault_of(row_of(Text, served), [{"input_ids": np.zeros((8, 512), int)}])


@pytest.mark.parametrize("name", ["mine", "zephon"])
def test_a_library_without_a_recipe_is_not_timed(name, served):
    (row := row_of(Shards, served, adapter=SimpleNamespace(name=name, recipes={"text": []}))).calibrate()
    assert row.measurement.status == "unsupported"
    assert "there is no recipe" in row.measurement.message
    assert ("no tar files" in row.measurement.message) == (name == "zephon")


def test_whole_files_and_grouped_tasks_deliver_the_same(served):
    """The stages that torchdata.nodes, SPDL and Grain run in parallel."""

    def open_stages(files):
        samples = [each for path in stages.own_paths(files, 0) for each in stages.load_shuffled(0, path)]
        size = stages.task_size(files, tuned=True)
        results = (
            stages.transform_all(files, samples[at : at + size]) for at in range(0, len(samples), size)
        )
        return SimpleNamespace(epoch=lambda _: stages.as_batches(files, results), close=list)

    for workload in (Text, Shards):
        row = row_of(workload, served)
        assert fault_of(row, batches_of(row, Recipe(open_stages, ""))) == ""


def test_an_adapter_brings_its_own_recipes(served):
    mine = SimpleNamespace(name="mine", recipes={"shards": [Recipe(print, "on threads", threads=True)]})
    scenario = row_of(Shards, served).round
    assert scenario.negotiate(mine, Path())[1].worker_kind == "thread"
    with pytest.raises(Unsupported, match="no tuned recipe"):
        replace(scenario, feature="tuned").negotiate(mine, Path())


@pytest.mark.parametrize(
    ("asked", "status", "body"),
    [
        (None, 200, b"0123456789"),
        ("bytes=2-4", 206, b"234"),
        ("bytes=7-", 206, b"789"),
        ("bytes=8-99", 206, b"89"),
        ("bytes=-2", 206, b"89"),
        ("bytes=10-", 416, b""),
    ],
)
def test_the_server_answers_ranges_on_loopback(asked, status, body, served):
    data, url = served
    Shards(data).home.mkdir(exist_ok=True)
    (Shards(data).home / "digits").write_bytes(b"0123456789")
    assert urlsplit(url).hostname == "127.0.0.1"
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", "/digits", headers={"Range": asked} if asked else {})
    response = connection.getresponse()
    assert (response.status, response.read()) == (status, body)
    connection.close()


def test_an_order_that_is_no_shuffle_of_samples_is_named():
    batches = np.arange(512).reshape(-1, 8).tolist()
    assert shuffle_caveat(batches) == "not shuffled"
    assert shuffle_caveat(random.Random(0).sample(batches, 64)) == "shuffles whole batches"
    assert shuffle_caveat(np.random.default_rng(0).permutation(512).reshape(-1, 8).tolist()) == ""


@pytest.mark.parametrize(("first", "caveats"), [(1, []), (5, ["starts late"])])
def test_a_row_whose_first_batch_takes_most_of_the_epoch_is_marked(first, caveats, served, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(file_round, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def epoch(number):
        for index, seconds in enumerate([first, 1, 1, 1]):
            clock.now += seconds
            yield [{"id": index}]

    row = row_of(Shards, served)
    rank = SimpleNamespace(all_reduce=lambda value: value, adapter=load_adapter("torch"))
    consumer = Consumer({"id": 0}, "id", 4, batched=True)
    assert (
        row._caveats([row.round._first_epoch(rank, SimpleNamespace(epoch=epoch), consumer, 0.0)]) == caveats
    )
