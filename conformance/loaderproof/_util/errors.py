"""How a command ends."""

from collections.abc import Iterable
from enum import IntEnum


class UsageError(Exception):
    """The command was given something that it cannot use. The message is one sentence for the user."""


class Exit(IntEnum):
    """Of several, the largest counts."""

    OK = 0
    FAILED = 1
    USAGE = 2
    HARNESS = 3
    INTERRUPTED = 130


def gravest(codes: Iterable[Exit]) -> Exit:
    return max(codes, default=Exit.OK)
