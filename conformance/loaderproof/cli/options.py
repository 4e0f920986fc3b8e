"""The options that several commands share."""

import math
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

DEFAULT_OUT = Path("results")


def _positive(value: float) -> float:
    if not (math.isfinite(value) and 0 < value <= 1000):
        raise BadParameter(f"{value:g} is not above 0 and at most 1000.")
    return value


Impl = Annotated[
    list[str] | None,
    Option(
        "--impl",
        metavar="NAME",
        help="A built-in name, an entry point, module:Name, file.py:Name or a DataLoader2 module, "
        "with @PYTHON after it for an interpreter of yours. Repeats.",
    ),
]
Install = Annotated[
    bool,
    Option("--install", help="Install what a built-in implementation needs, in an environment of its own."),
]
With = Annotated[
    list[str] | None,
    Option("--with", metavar="REQUIREMENT", help="Install this too, in the same way. Repeats."),
]
Out = Annotated[Path, Option("--out", metavar="DIR", file_okay=False, help="The folder to write to.")]
Quick = Annotated[bool, Option("--quick", help="Run a sample that takes a fraction of the time.")]
TimeoutScale = Annotated[
    float, Option("--timeout-scale", metavar="F", callback=_positive, help="Multiply every deadline by this.")
]
