"""The module path at which torchdata keeps these names."""

from dataloader2._loader.iterator import DataLoader2Iterator
from dataloader2._loader.loader import DataLoader2
from dataloader2._state.stored import (
    RANDOMNESS_STATE_KEY_NAME,
    READING_SERVICE_STATE_KEY_NAME,
    SERIALIZED_DATAPIPE_KEY_NAME,
)

__all__ = [
    "RANDOMNESS_STATE_KEY_NAME",
    "READING_SERVICE_STATE_KEY_NAME",
    "SERIALIZED_DATAPIPE_KEY_NAME",
    "DataLoader2",
    "DataLoader2Iterator",
]
