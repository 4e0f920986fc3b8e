"""Exceptions of the loader's own."""

__all__ = ["DamagedFileError", "PauseIteration", "RankError", "StateError", "WorkerError"]


class PauseIteration(StopIteration):
    """Ends a `for` loop without ending the epoch."""


class WorkerError(RuntimeError):
    """A worker or the dispatching process died."""


class RankError(RuntimeError):
    """Another rank failed, died or fell out of step."""


class StateError(ValueError):
    """A state is damaged, too new, or does not fit this loader."""


class DamagedFileError(ValueError):
    """An archive, a compressed stream or a line cannot be read. The message gives the file and the place."""
