"""What the runner's server holds during an audit. It has imported the framework, but none of the user's code.

Each rank imports that itself, once torchrun's variables are set.
"""

import importlib
from collections.abc import Sequence
from typing import Any

from loaderproof._adapters.loading import AdapterError
from loaderproof._contract import Adapter, Reader, Setup, Unsupported


class Host(Adapter):
    name = "audit"

    def __init__(self, *modules: str) -> None:
        """The first of `modules` that is installed is the framework."""
        errors = []
        for module in modules:
            try:
                importlib.import_module(module)
            except ImportError as error:
                errors.append(error)
            else:
                self.version = importlib.import_module(module.partition(".")[0]).__version__
                return
        if errors:
            fix = "install it, or name your training environment with --python"
            raise AdapterError(f"--via needs {modules[0]}, which cannot be imported ({errors[0]}); {fix}.")

    def open(self, setup: Setup, states: Sequence[Any] | None = None) -> Reader:
        raise Unsupported("an audit builds its loader with the user's factory")


class Lightning(Host):
    def __init__(self) -> None:
        super().__init__("lightning.pytorch", "pytorch_lightning")


class Accelerate(Host):
    def __init__(self) -> None:
        super().__init__("accelerate")
