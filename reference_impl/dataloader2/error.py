"""Exceptions of the loader's own."""

__all__ = [
    "DamagedFileError",
    "PauseIteration",
    "PrefetchTimeoutError",
    "RankError",
    "ShardingError",
    "StateError",
    "WorkerError",
]


class PauseIteration(StopIteration):
    """Ends a `for` loop without ending the epoch."""


class WorkerError(RuntimeError):
    """A worker or the dispatching process died."""


class RankError(RuntimeError):
    """Another rank failed, died or fell out of step."""


class ShardingError(RuntimeError):
    """Two workers or ranks see different data where it is split, so their shards would overlap."""


class StateError(ValueError):
    """A state is damaged, too new, or does not fit this loader."""


class DamagedFileError(ValueError):
    """An archive, a compressed stream or a line cannot be read. The message gives the file and the place."""


class PrefetchTimeoutError(RuntimeError):
    """The other ranks did not answer in time."""

    def __init__(self, timeout: float) -> None:
        super().__init__(timeout)
        self.timeout = timeout

    def __str__(self) -> str:
        return (
            f"The other ranks did not reach the same step within {self.timeout} seconds. "
            "Every rank must iterate its loader in step with the others."
        )
