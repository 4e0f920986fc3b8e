"""Finding, changing and seeding the pipes of a graph."""

from dataloader2._core.torch_imports import DataPipe, DataPipeGraph, traverse_dps
from dataloader2.graph.settings import set_datapipes_seed, set_graph_random_seed
from dataloader2.graph.utils import find_dps, list_dps, remove_dp, replace_dp

__all__ = [
    "DataPipe",
    "DataPipeGraph",
    "find_dps",
    "list_dps",
    "remove_dp",
    "replace_dp",
    "set_datapipes_seed",
    "set_graph_random_seed",
    "traverse_dps",
]
