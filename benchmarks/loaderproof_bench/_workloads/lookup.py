"""From the name that a user gave to a workload's class."""

from loaderproof.bench_api import AdapterError, UsageError, import_named
from loaderproof_bench._workloads.base import Workload
from loaderproof_bench._workloads.shards import Shards
from loaderproof_bench._workloads.synthetic import QUICK, LargeAsTensors, TokensAsTensors
from loaderproof_bench._workloads.text import Text
from loaderproof_bench._workloads.train import Train
from loaderproof_reports._text import nearest, one_line

# Those come last that import much into the implementations' interpreters, where it would show as memory.
BUILT_IN: dict[str, type[Workload]] = {
    each.name: each for each in (*QUICK, TokensAsTensors, LargeAsTensors, Shards, Text, Train)
}


def find_workload(spec: str) -> type[Workload]:
    """A built-in name, `file.py:Name` or `module:Name`."""
    if spec in BUILT_IN:
        return BUILT_IN[spec]
    if spec.endswith(".py"):
        raise UsageError(f"Name the workload's class too: {spec}:ClassName.")
    if ":" not in spec:
        raise UsageError(f"There is no workload {spec!r}{nearest(spec, list(BUILT_IN))}")
    try:
        found = import_named(spec)
    except AdapterError as error:
        raise UsageError(str(error)) from None
    except (Exception, SystemExit) as error:
        raise UsageError(f"The workload {spec!r} failed to load ({one_line(error)}).") from None
    if not (isinstance(found, type) and issubclass(found, Workload)):
        raise UsageError(f"{spec} is no workload; it must be a subclass of loaderproof_bench.Workload.")
    return found
