"""The frame of mutants that are the reference's API with one name replaced."""

import sys
from types import ModuleType, SimpleNamespace

import dataloader2
from dataloader2 import adapter, graph, random
from loaderproof._adapters.dataloader2_module import DataLoader2Module
from tests.mutants.frame import mutant

_PARTS = {"adapter": adapter, "graph": graph, "random": random}


def _public(module):
    return {name: getattr(module, name) for name in module.__all__}


def altered_module(name, path, replacement):
    """An importable copy of the API in which `path`, such as "graph.find_dps", is `replacement`."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(_public(dataloader2))
    vars(module).update({part: SimpleNamespace(**_public(source)) for part, source in _PARTS.items()})
    place, _, attribute = path.rpartition(".")
    setattr(getattr(module, place) if place else module, attribute, replacement)
    return module


def replaces(path, requirement, **expected):
    """Turn a class or function into the mutant whose module has it at `path`."""

    def register(replacement):
        name = replacement.__name__

        def __init__(self):
            DataLoader2Module.__init__(self, altered_module(f"altered_{name}", path, replacement).__name__)

        adapter = type(
            name, (DataLoader2Module,), {"__init__": __init__, "__module__": replacement.__module__}
        )
        # The adapter takes the name, so pickle needs another way to the class.
        adapter.replacement, replacement.__qualname__ = replacement, f"{name}.replacement"
        return mutant(requirement, **expected)(adapter)

    return register
