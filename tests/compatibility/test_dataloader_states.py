"""A DataLoader's state that a release stored resumes with the samples and the draws that followed it then."""

import json

import pytest

from dataloader2._frontends.dataloader.position import VERSION
from tests.compatibility.dataloaders import LOADERS, SAMPLES, going_on
from tests.dropin.data import seed_all

STORED = {
    (path.stem, sample["loader"]): sample
    for path in sorted(SAMPLES.glob("*.jsonl"))
    for sample in map(json.loads, path.read_text().splitlines())
}


def test_every_loader_has_a_sample_of_this_version():
    missing = [name for name in LOADERS if (f"version-{VERSION}", name) not in STORED]
    assert missing == [], "Run `python -m tests.compatibility.dataloaders`."


@pytest.mark.filterwarnings("ignore:The DistributedSampler is still")
@pytest.mark.parametrize(("version", "name"), STORED)
def test_a_stored_state_resumes_as_it_did(version, name):
    seed_all(8)
    loader, sample = LOADERS[name](), STORED[version, name]
    loader.load_state_dict(sample["state"])
    assert going_on(iter(loader), loader) == sample["follows"]
