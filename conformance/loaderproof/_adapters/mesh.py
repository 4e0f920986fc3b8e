"""The device mesh of a setup, built as a model-parallel training script builds it."""

from collections.abc import Mapping
from typing import Any

from torch.distributed.device_mesh import init_device_mesh

from loaderproof._contract import Setup, Unsupported


def device_mesh(setup: Setup, renamed: Mapping[str, str] | None = None) -> Any:
    """A collective: every rank must call it."""
    names, sizes = zip(*setup.mesh or (), strict=True)
    return init_device_mesh("cpu", sizes, mesh_dim_names=tuple((renamed or {}).get(n, n) for n in names))


def data_parallel_mesh(setup: Setup) -> Any:
    return device_mesh(setup)["dp"]


def need_neighbours(setup: Setup, library: str) -> None:
    if setup.mesh and setup.mesh[0][0] != "dp":
        raise Unsupported(f"{library} repeats batches only on consecutive ranks")
