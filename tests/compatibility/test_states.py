"""A state that a release stored resumes with the samples and the draws that followed it then."""

import base64
import json
import warnings

import pytest

from dataloader2 import DataLoader2, from_dataset
from dataloader2._state.stored import VERSION
from tests.compatibility import resized
from tests.compatibility.states import SAMPLES, going_on, loaders
from tests.reference.helpers import epoch_of, numbers, on_ranks
from tests.reference.pipes.samples import write_corpus


def stored_in(folder):
    return {
        (path.stem, sample["loader"]): sample
        for path in sorted(folder.glob("*.jsonl"))
        for sample in map(json.loads, path.read_text().splitlines())
    }


STORED, RESIZED = stored_in(SAMPLES), stored_in(resized.SAMPLES)
# What torch.distributed.checkpoint kept of several ranks' loaders.
DISTRIBUTED = json.loads((SAMPLES / "distributed-checkpoint-2.json").read_text())

pytestmark = pytest.mark.filterwarnings(
    "ignore:Some child DataPipes", "ignore:Local function", "ignore:Files of"
)


@pytest.fixture(scope="module")
def builders(tmp_path_factory):
    return loaders(write_corpus(tmp_path_factory.mktemp("corpus")))


def test_every_loader_has_a_sample_of_this_version(builders):
    missing = [name for name in builders if (f"version-{VERSION}", name) not in STORED]
    assert missing == [], "Run `python -m tests.compatibility.states`."


@pytest.mark.parametrize(("version", "name"), STORED)
def test_a_stored_state_resumes_as_it_did(builders, version, name):
    sample = STORED[version, name]
    assert all(sample["follows"])
    with builders[name]() as loader:
        loader.seed(8)  # the state's seed wins
        loader.load_state_dict(sample["state"])
        assert going_on(iter(loader), loader) == sample["follows"]


def test_every_resized_job_has_a_sample_of_this_version(tmp_path):
    missing = [name for name in resized.loaders(tmp_path) if (f"version-{VERSION}", name) not in RESIZED]
    assert missing == [], "Run `python -m tests.compatibility.resized`."


@pytest.mark.parametrize(("version", "name"), RESIZED)
def test_the_state_of_a_resized_job_resumes_on_each_rank_as_it_did(tmp_path, version, name):
    sample = RESIZED[version, name]
    assert all(map(all, sample["follows"]))
    ranks = resized.job(resized.loaders(tmp_path)[name], resized.WORLD_SIZE, sample["state"], steps=0)
    assert [follows for _, follows in ranks] == sample["follows"]


@pytest.mark.parametrize("sample", json.loads((SAMPLES / "pickled-graphs-1.json").read_text()))
def test_a_stored_graph_rebuilds_its_loader(sample):
    state = sample["state"] | {"serialized_datapipe": base64.b64decode(sample["graph"])}
    assert [batch.tolist() for batch in DataLoader2.from_state(state)] == sample["follows"]


def test_one_stored_state_holds_the_unequal_steps_of_all_ranks():
    sample, graph = DISTRIBUTED["ranks"], numbers(36).shuffle().sharding_filter()
    rest = on_ranks(2, lambda rank: epoch_of(graph, 0, "keep", state=sample["state"]))
    assert sorted(n for shard in sample["seen"] + rest for n in shard) == list(range(36))


def test_a_stored_state_of_one_ranks_own_loader_warns_the_other_ranks():
    sample = DISTRIBUTED["holder"]

    def resume(rank):
        loader = from_dataset(range(9), None, True, distributed=False)
        with warnings.catch_warnings(record=True, action="always") as caught:
            loader.load_state_dict(sample["state"])
            return list(loader), any("under its own key" in str(each.message) for each in caught)

    assert on_ranks(2, resume) == [(sample["follows"], rank != sample["rank"]) for rank in range(2)]
