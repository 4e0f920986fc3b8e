"""Jobs with model parallelism: several ranks hold each data-parallel position."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

from loaderproof._contract import Setup
from loaderproof._scenarios.base import Scenario
from loaderproof._scenarios.resume import Resume


def dimensions(mesh: str) -> tuple[tuple[str, int], ...]:
    """The names and sizes in a text such as "pp2xdp3", outermost first."""
    return tuple((part[:2], int(part[2:])) for part in mesh.split("x"))


def world_size(mesh: str) -> int:
    return math.prod(size for _, size in dimensions(mesh))


@dataclass(frozen=True, kw_only=True)
class Meshed(Scenario):
    """`ranks` is the size of the whole mesh."""

    size: int = 48
    """Divides by every data-parallel size, so that no remainder hides a loss."""
    batch_size: int | None = 2
    shuffle: bool = True
    epochs: int = 2
    draws: bool = True
    mesh: str = ""

    @property
    def positions(self) -> list[list[int]]:
        """The ranks that hold each data-parallel position."""
        names, sizes = zip(*dimensions(self.mesh), strict=True)
        at = names.index("dp")
        stride = math.prod(sizes[at + 1 :])
        ranks = range(self.ranks)
        return [[rank for rank in ranks if rank // stride % sizes[at] == each] for each in range(sizes[at])]

    def setup(self, rank: int, folder: Path, workdir: Path) -> Setup:
        position = next(at for at, ranks in enumerate(self.positions) if rank in ranks)
        setup = super().setup(position, folder, workdir)
        return replace(setup, world_size=len(self.positions), mesh=dimensions(self.mesh))


@dataclass(frozen=True, kw_only=True)
class Remeshed(Meshed, Resume):
    """Saved on `mesh`, and resumed on `to_mesh`."""

    to_mesh: str = ""

    def changed(self) -> "Remeshed":
        return replace(self, mesh=self.to_mesh, ranks=world_size(self.to_mesh))
