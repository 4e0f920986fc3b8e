"""One run as the judging process orders it, and the files through which the run answers."""

import json
import os
import pickle
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaderproof._scenarios.base import Scenario


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    implementation: str
    scenario: Scenario
    folder: Path
    workdir: Path
    prepare: bool
    repeat: int
    """Decides the global random state that each rank starts from."""
    port: int
    inputs: Any = None
    """Plain data for the scenario, such as the folder of an earlier run."""

    @property
    def events(self) -> Path:
        return self.folder / "events.jsonl"

    @property
    def output(self) -> Path:
        return self.folder / "output.log"

    @property
    def stacks(self) -> Path:
        return self.folder / "stacks.txt"

    def save(self) -> None:
        (self.folder / "run-spec.pickle").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: Path) -> "RunSpec":
        run_spec: RunSpec = pickle.loads((folder / "run-spec.pickle").read_bytes())
        return run_spec

    def record(self, event: str, **fields: Any) -> None:
        """One append of one line, so that processes do not mix theirs and a kill loses nothing."""
        line = json.dumps({"event": event, "pid": os.getpid(), "time": time.time(), **fields}, default=repr)
        with self.events.open("ab", buffering=0) as log:
            log.write(f"{line}\n".encode())
