"""How the source is cut into files for the libraries that read files."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from loaderproof._contract import Setup

# Divides by most small numbers of ranks and workers, so the same files serve them all.
_FILES = 24


def file_sizes(setup: Setup) -> list[int]:
    """Unless the case names sizes, what these libraries advise: many like files, as many for each worker."""
    if setup.file_sizes is not None:
        return list(setup.file_sizes)
    files = math.lcm(_FILES, (setup.world_size or 1) * max(setup.workers, 1))
    each, longer = divmod(len(setup.source), files)
    return [size for index in range(files) if (size := each + (index < longer))]


def contents(setup: Setup) -> Iterator[tuple[str, list[Any]]]:
    """Each file's path without a suffix, and its samples. The paths sort in the source's order."""
    samples = iter(setup.source)
    for index, size in enumerate(file_sizes(setup)):
        yield str(setup.workdir / f"{index:05}"), list(islice(samples, size))


def written(setup: Setup, suffix: str) -> list[str]:
    return sorted(map(str, setup.workdir.glob(f"*{suffix}")))
