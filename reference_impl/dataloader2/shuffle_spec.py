"""A name that torchdata exported and never used, kept so that imports of it go on working."""

from abc import ABC

__all__ = ["ShuffleSpec"]


class ShuffleSpec(ABC):  # noqa: B024
    """Has no behaviour."""
