"""Benchmarks of data loaders; docs/benchmarks.md gives the method.

Every spawned worker imports this module, so it imports the standard library alone.
"""

from loaderproof_bench._workloads.base import Workload

__all__ = ["Workload"]
