"""The register of mutants, and an adapter through which one server plays them all in turn."""

import importlib
import os
from dataclasses import dataclass
from pathlib import Path

from loaderproof import Adapter

CHOICE_VARIABLE = "CHOSEN_MUTANT_FILE"


@dataclass(frozen=True)
class Mutant:
    adapter: type
    requirement: str
    says: str
    reports: tuple
    hangs: bool
    first: str


_MUTANTS = {}


def mutant(requirement, *, says, report=(), hangs=False, first=""):
    def register(adapter):
        assert adapter.__name__ not in _MUTANTS, f"two mutants are called {adapter.__name__}"
        reports = (report,) if isinstance(report, str) else tuple(report)
        _MUTANTS[adapter.__name__] = Mutant(adapter, requirement, says, reports, hangs, first)
        return adapter

    return register


def all_mutants():
    for path in sorted((Path(__file__).parent / "broken").glob("*.py")):
        importlib.import_module(f"tests.mutants.broken.{path.stem}")
    return _MUTANTS


class Chosen(Adapter):
    """Whichever mutant a file names at the moment, which spares each an import of torch."""

    name = "chosen"

    def __init__(self):
        self.mutants = all_mutants()

    def chosen(self):
        return self.mutants[Path(os.environ[CHOICE_VARIABLE]).read_text()].adapter()

    def promises(self, setup):
        return self.chosen().promises(setup)

    def prepare(self, setup):
        self.chosen().prepare(setup)

    def open(self, setup, states=None):
        return self.chosen().open(setup, states)
