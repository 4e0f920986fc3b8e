import contextlib
import json
import os
from pathlib import Path
from unittest import mock

import pytest

from loaderproof._audit import asserting, command
from loaderproof._audit.factory.ranks import servers
from tests.cli.conftest import User

ROOT = Path(__file__).parents[2]


class Auditor(User):
    """Runs the command in this process, in a folder from which the repository's examples are in reach."""

    def __init__(self, folder):
        super().__init__(folder)
        (folder / "examples").symlink_to(ROOT / "examples")

    def audit(self, *arguments):
        with mock.patch.object(command, "write_page"):  # it takes longer than most audits
            done = self.call("audit", *map(str, arguments))
        done.results = [
            json.loads(p.read_text()) for p in sorted(self.folder.glob("results/*.conformance.json"))
        ]
        done.cases = {case["id"]: case for result in done.results for case in result["cases"]}
        done.failed = {id: case["message"] for id, case in done.cases.items() if case["outcome"] == "fail"}
        done.passed = {id: case["message"] for id, case in done.cases.items() if case["outcome"] == "pass"}
        return done


@pytest.fixture
def auditor(tmp_path):
    return Auditor(tmp_path)


@pytest.fixture(scope="session")
def warm_servers():
    """Importing torch takes longer than an audit, so the tests share their servers."""
    with contextlib.ExitStack() as stack:
        started = {}

        def shared(via, python, paths=()):
            if via not in started:
                one_server = {"PYTHONHASHSEED": "0" if via else "random"}
                with contextlib.chdir(ROOT), mock.patch.dict(os.environ, one_server):
                    started[via] = stack.enter_context(servers(via, python))
            return contextlib.nullcontext(started[via])

        yield shared


@pytest.fixture
def warm(warm_servers, monkeypatch):
    for module in (asserting, command):
        monkeypatch.setattr(module, "servers", warm_servers)
