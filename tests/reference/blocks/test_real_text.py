"""A watched job with the GPT-2 tokeniser, on Python's library, its language reference and this manual."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

import pytest

from tests.examples.test_examples import ROOT, TORCHRUN
from tests.reference.blocks.corpora import write

pytestmark = pytest.mark.exhaustive


def runs_of(length, sequences):
    return Counter(run for each in sequences for run in zip(*(each[n:] for n in range(length)), strict=False))


def test_two_ranks_then_three_then_one_deliver_every_token_once(tmp_path):
    from tests.reference.blocks import real_text_job

    corpora = {
        "code/{}.jsonl.gz": [path.read_text() for path in sorted(Path(os.__file__).parent.glob("[a-d]*.py"))],
        "reference/{}.parquet": list(topics.values()),
        "manual/{}.tar": [
            part for page in ROOT.glob("docs/*.md") for part in page.read_text().split("\n## ")
        ],
    }
    documents = []
    for name, texts in corpora.items():
        rows = [{"id": number, "text": text} for number, text in enumerate(texts)]
        documents += map(real_text_job.tokenize, rows)
        for part in range(2):
            write(tmp_path / name.format(part), rows[part::2])
    total = sum(map(len, documents))

    def loaderproof(*arguments, codes=(0,)):
        env = os.environ | {"PYTHONPATH": str(ROOT), "GLOO_SOCKET_IFNAME": "lo"}
        command = [sys.executable, "-m", "loaderproof", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=900)
        assert done.returncode in codes, done.stdout + done.stderr
        return " ".join(done.stdout.split())

    for start, (ranks, *steps) in enumerate([(2, 30), (3, 20), (1,)]):
        job = [sys.executable, *TORCHRUN, f"--nproc-per-node={ranks}", real_text_job.__file__, start, *steps]
        # Until the epoch has ended, there may be nothing to judge, which is exit code 2.
        output = loaderproof("watch", "--out=run", "--tokens=input_ids", "--", *job, codes=(0, 2))
        assert len(list(tmp_path.glob(f"pieces-{start}-*"))) == ranks, output

    pieces = [piece for path in tmp_path.glob("pieces-*") for piece in json.loads(path.read_text())]
    dropped = int((tmp_path / "dropped.json").read_text())
    verdict = loaderproof("audit", "run", "--tokens=input_ids", f"--samples={total}")
    print(f"{total:,} tokens, of which {dropped:,} were dropped. {verdict}")
    assert sum(map(len, pieces)) + dropped == total
    assert dropped < 4 * 1024
    for length in 1, 8:
        assert runs_of(length, pieces) <= runs_of(length, documents)
    assert f"each of the epoch's {total:,} tokens comes once" in verdict
    assert f"remainder of {dropped:,}" in verdict or not dropped
