"""The cluster on which actors are placed: the one that the user joined, or one on this host."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import ray

from dataloader2._core import rng

_starting = threading.Lock()
_embedded: set[str] = set()


@dataclass(frozen=True)
class Cluster:
    """One connection to Ray, from `ray.init` to `ray.shutdown`."""

    name: str

    @classmethod
    def joined(cls) -> Cluster:
        with _starting:
            if not ray.is_initialized():
                on_main_thread = threading.current_thread() is threading.main_thread()
                # Ray draws from the global generator.
                rng.PrivateRNG().run(_join_keeping_handler if on_main_thread else _join_on_lasting_thread)
            return cls(_connection())

    @property
    def connected(self) -> bool:
        return bool(ray.is_initialized()) and _connection() == self.name

    def actor_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        # On an embedded cluster actors stand for local processes, of which any number can run.
        cores = 0 if self.name in _embedded else 1
        return {"num_cpus": cores, "scheduling_strategy": "SPREAD", "enable_task_events": False, **given}

    def shortage(self, options: Mapping[str, Any]) -> str:
        """What an actor asks for and what there is, for a user to compare."""
        wanted = {"CPU": options["num_cpus"], "GPU": options.get("num_gpus"), "memory": options.get("memory")}
        wanted = {name: count for name, count in (wanted | (options.get("resources") or {})).items() if count}
        total, free = ray.cluster_resources(), ray.available_resources()
        amounts = [
            f"{count:g} {name} (the cluster has {total.get(name, 0):g}, of which {free.get(name, 0):g} free)"
            for name, count in wanted.items()
        ]
        limits = ("accelerator_type", "label_selector", "scheduling_strategy")
        amounts += [f"{name}={options[name]!r}" for name in limits if options.get(name, "SPREAD") != "SPREAD"]
        return f"Each actor needs {' and '.join(amounts) or 'no resources'}."


def _connection() -> str:
    context = ray.get_runtime_context()
    return f"{context.get_node_id()}/{context.get_job_id()}"


def _join_keeping_handler() -> None:
    """The user's handler of SIGTERM may save a checkpoint, and Ray's only exits."""
    handler = signal.getsignal(signal.SIGTERM)
    _join()
    if callable(handler):
        signal.signal(signal.SIGTERM, handler)


def _join_on_lasting_thread() -> None:
    """Linux ends an embedded cluster with the thread that started it."""
    joined = Future[None]()

    def join_and_stay() -> None:
        try:
            _join()
        except BaseException as error:
            joined.set_exception(error)
            return
        joined.set_result(None)
        threading.Event().wait()

    threading.Thread(target=join_and_stay, name="dataloader2 cluster", daemon=True).start()
    joined.result()


def _join() -> None:
    if os.environ.get("RAY_ADDRESS", "local") not in ("", "local"):  # as in a job that was submitted to Ray
        ray.init()
        return
    switches = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # loopback only
    with contextlib.ExitStack() as stack:
        for name, value in switches.items():
            if name in os.environ:
                stack.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                stack.callback(os.environ.pop, name)
            os.environ[name] = value
        with contextlib.suppress(AttributeError, ImportError):  # a later Ray may have moved them
            # Even without its dashboard, this server asks the clouds' metadata addresses where it runs.
            stack.enter_context(patch("ray._private.services.start_api_server", return_value=("", None)))
            stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        ray.init(address="local", include_dashboard=False)
    _embedded.add(_connection())
