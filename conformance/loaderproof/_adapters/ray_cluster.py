"""Joining the Ray cluster that the harness has started for an implementation."""

import logging
import os
import random
import sys

ADDRESS_VARIABLE = "LOADERPROOF_RAY_ADDRESS"
CLUSTER_VARIABLE = "LOADERPROOF_CLUSTER_PID"
"""The process of which all the cluster's are descendants."""
OFFLINE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name it holds on Linux too: Ray takes the loopback address, and looks for no other.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def join_cluster() -> None:
    """What a user's script does once, before it builds a loader."""
    import ray

    if ray.is_initialized():
        return
    if ADDRESS_VARIABLE not in os.environ:
        raise RuntimeError("There is no Ray cluster: call ray.init, or name this implementation with --impl.")
    job = ray.job_config.JobConfig(_py_driver_sys_path=list(sys.path))  # for a workload in a user's file
    state = random.getstate()
    ray.init(os.environ[ADDRESS_VARIABLE], job_config=job, log_to_driver=False, logging_level=logging.ERROR)
    random.setstate(state)  # a script calls ray.init before it seeds, so no loader is charged with its draws
