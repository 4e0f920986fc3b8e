"""From the name that a user gave to a workload's class."""

from loaderproof.loading import AdapterError, import_place, nearest
from loaderproof_bench.workload import Workload
from loaderproof_bench.workloads import BUILT_IN


class UsageError(Exception):
    """The run cannot start. The message is one sentence for the user."""


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def find_workload(spec: str) -> type[Workload]:
    """A built-in name, `file.py:Name` or `module:Name`."""
    if spec in BUILT_IN:
        return BUILT_IN[spec]
    place, colon, name = spec.rpartition(":")
    if spec.endswith(".py"):
        raise UsageError(f"Name the workload's class too: {spec}:ClassName.")
    if not colon:
        raise UsageError(f"There is no workload {spec!r}{nearest(spec, list(BUILT_IN))}")
    try:
        module = import_place(place)
    except AdapterError as error:
        raise UsageError(str(error)) from None
    except (Exception, SystemExit) as error:
        raise UsageError(f"The workload {spec!r} failed to load ({one_line(error)}).") from None
    if not hasattr(module, name):
        raise UsageError(f"{place} has no {name!r}{nearest(name, dir(module))}")
    found = getattr(module, name)
    if not (isinstance(found, type) and issubclass(found, Workload)):
        raise UsageError(f"{spec} is no workload; it must be a subclass of loaderproof_bench.Workload.")
    return found
