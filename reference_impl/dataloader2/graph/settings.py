"""The module path at which torchdata keeps these names."""

from dataloader2._plan.seeding import set_datapipes_seed, set_graph_random_seed

__all__ = ["set_datapipes_seed", "set_graph_random_seed"]
