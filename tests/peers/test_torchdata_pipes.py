"""A program for torchdata 0.9 gives the same on the reference with only its imports changed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dataloader2.datapipes import iter as pipes
from loaderproof._harness.environments import resolve_target
from tests.reference.pipes.samples import write_corpus

pytestmark = pytest.mark.peers

PROGRAM = Path(__file__).with_name("torchdata_program.py")
# Extractor is another name of Decompressor here, and a class of its own there.
OURS = [
    name
    for name in pipes.__all__
    if re.match(r"dataloader2.*\.(files|text|transform|threadpool)", getattr(pipes, name).__module__)
    and name != "Extractor"
]


def output_of(python, program, corpus, env=None):
    command = [python, program, corpus, *OURS]
    done = subprocess.run(command, cwd=corpus, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    corpus = write_corpus(tmp_path_factory.mktemp("corpus"))
    migrated = tmp_path_factory.mktemp("migrated") / "program.py"
    migrated.write_text(
        re.sub(r"(?m)^from torchdata(\.dataloader2)?", "from dataloader2", PROGRAM.read_text())
    )
    target = resolve_target("torchdata-dl2", install=True)
    theirs = output_of(target.python, PROGRAM, corpus, target.environ())
    ours = output_of(sys.executable, migrated, corpus)
    assert (theirs["of"], ours["of"]) == ("torchdata.datapipes.iter", "dataloader2.datapipes.iter")
    return theirs, ours


@pytest.mark.parametrize(
    ("pipeline", "count"),
    [("tar_samples", 24), ("zip_pairs", 24), ("csv_rows", 24), ("json_records", 18), ("text_buckets", 36)],
)
def test_a_pipeline_gives_the_same_samples(outputs, pipeline, count):
    theirs, ours = outputs
    assert len(theirs[pipeline]["samples"]) == count
    assert ours[pipeline] == theirs[pipeline]


def test_seeds_split_and_mix_alike(outputs):
    theirs, ours = outputs
    assert ours["choices"] == theirs["choices"] != []


def test_names_arguments_and_defaults_are_the_same_but_for_strict_decoding(outputs):
    theirs, ours = (output["signatures"] for output in outputs)
    for reader in "LineReader", "CSVParser", "CSVDictParser":
        assert (theirs[reader]["defaults"].pop("errors"), ours[reader]["defaults"].pop("errors")) == (
            "ignore",
            "strict",
        )
    ours["Decompressor"]["methods"].remove("extract")
    assert ours == theirs
