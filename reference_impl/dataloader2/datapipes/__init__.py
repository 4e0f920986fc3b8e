"""torch's DataPipes, and the ones that torchdata added to them."""

from dataloader2._core.torch_imports import DataChunk, functional_datapipe
from dataloader2.datapipes import iter, map, utils

__all__ = ["DataChunk", "functional_datapipe", "iter", "map", "utils"]
