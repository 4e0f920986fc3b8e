"""One live run of a scenario: its events as they come, its processes, and how it ended."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import psutil

from loaderproof._contract import Promises, Unsupported
from loaderproof._harness.controller.server import Server, last_lines
from loaderproof._harness.controller.tree import descendants
from loaderproof._harness.controller.watchdog import Watchdog, dump_stacks
from loaderproof._harness.errors import HarnessError
from loaderproof._harness.remote.run_spec import RunSpec
from loaderproof._history import Breakdown, Event, History
from loaderproof._probes.touches import wait_until
from loaderproof._scenarios.base import Scenario
from loaderproof_reports._text import ending

S = TypeVar("S", bound=Scenario)

# How `close` behaves is one requirement's subject; other runs only give it a chance to tidy up.
_CLOSE_SECONDS = 2.0
# One rank's death breaks the others' collectives, and they may say so before its exit is recorded.
_ECHO_SECONDS = 0.2
_PREPARE_PATIENCE = 120.0


class Job(Generic[S]):
    def __init__(
        self, server: Server, run_spec: RunSpec, scenario: S, promises: Promises, scale: float
    ) -> None:
        self.run_spec, self.scenario, self.promises = run_spec, scenario, promises
        self.events: list[Event] = []
        self._server, self._scale = server, scale
        self._hang: Breakdown | None = None
        self._by_kind: dict[str, list[Event]] = {}
        self._log, self._offset = run_spec.events, 0
        run_spec.save()
        run_spec.events.touch()
        self._supervisor = psutil.Process(server.ask("start", run_spec.folder))

    def of(self, kind: str) -> list[Event]:
        return self._by_kind.get(kind, [])

    def processes(self) -> list[psutil.Process]:
        """Every live process of the run, orphans included."""
        return descendants(self._supervisor)

    def wait(self, until: Callable[[], object] = lambda: False, patience: float | None = None) -> bool:
        """Whether `until` came true before the run finished, broke down or hung."""
        if self._hang or not self._watch(lambda: self.of("job-launched"), _PREPARE_PATIENCE):
            return False
        return self._watch(until, patience or self.scenario.patience)

    def history(self) -> History[S]:
        """Wait for the run's end. Raises Unsupported or HarnessError if there is nothing to judge."""
        self.wait()
        if self._all_ranks("done"):
            wait_until(self._closed, _CLOSE_SECONDS)
        elif self._trouble() and not self._hang:
            time.sleep(_ECHO_SECONDS)
            self.read()
        if refusals := self.of("unsupported"):
            raise Unsupported(refusals[0]["reason"] or "the adapter gives no reason")
        breakdown = None if self._all_ranks("done") else self._breakdown()
        return History(self.scenario, self.promises, tuple(self.events), breakdown)

    def stop(self) -> None:
        with contextlib.suppress(HarnessError):
            self._server.ask("stop", self._supervisor.pid)
        wait_until(lambda: not self.processes(), 10.0)  # the server may have been killed instead
        if not self.of("over") and not self._all_ranks("done"):
            self._kill_session()

    def _kill_session(self) -> None:
        """A loader that kills its parent leaves no supervisor to tidy up."""
        for pid in psutil.pids():
            with contextlib.suppress(OSError):
                if os.getsid(pid) == self._supervisor.pid:
                    os.kill(pid, signal.SIGKILL)

    def read(self) -> bool:
        """Take in the new events, and say whether any was progress."""
        if os.stat(self._log).st_size == self._offset:
            return False
        with open(self._log, "rb") as log:
            log.seek(self._offset)
            lines = log.read().split(b"\n")[:-1]
        self._offset += sum(len(line) + 1 for line in lines)
        fresh = [json.loads(line) for line in lines]
        for event in fresh:
            self.events.append(event)
            self._by_kind.setdefault(event["event"], []).append(event)
        return any(event["event"] != "notice" for event in fresh)

    def _watch(self, until: Callable[[], object], patience: float) -> bool:
        watchdog = Watchdog(patience * self._scale, self.processes)
        while True:
            if self.read():
                watchdog.progress()
            if until():
                return True
            if self._finished():
                return False
            if watchdog.expired():
                self._hang = self._describe_hang(watchdog.silence)
                return False
            time.sleep(0.01 if watchdog.silence < 0.5 else 0.05)

    def _all_ranks(self, kind: str) -> bool:
        return len({event["rank"] for event in self.of(kind)}) >= self.scenario.ranks

    def _closed(self) -> bool:
        self.read()
        return self._all_ranks("closed") or bool(self.of("over"))

    def _deaths(self) -> list[Event]:
        return [event for event in self.of("job-exit") if event["code"]]

    def _trouble(self) -> bool:
        return bool(self.of("raised") or self.of("harness-error") or self._deaths())

    def _finished(self) -> bool:
        if self.of("over") or self.of("unsupported") or self._all_ranks("done"):
            return True
        return self._trouble() and not self.scenario.survives_trouble

    def _breakdown(self) -> Breakdown | None:
        if not self.of("job-launched") and not self.of("harness-error"):
            raise HarnessError(f"the adapter's prepare() hung or died:\n{last_lines(self.run_spec.output)}")
        if self._hang:
            return self._hang
        blameless = {event.get("rank") for event in self.of("harness-error") + self.of("done")}
        explained = blameless | {event["rank"] for event in self.of("raised")}
        # The exit of a launcher says nothing new once one of its ranks has said what went wrong.
        launched = self.scenario.launcher != "fork" and self._trouble() and explained
        silent = [] if launched else [e for e in self.of("job-exit") if e["process"] not in explained]
        if silent and self.of("started"):
            return self._describe_death(silent[0])
        if self.of("raised"):
            return describe_exception(self.of("raised")[0], self.scenario.ranks)
        causes = [event["traceback"] for event in self.of("harness-error")]
        raise HarnessError(causes[0] if causes else f"no rank started:\n{last_lines(self.run_spec.output)}")

    def _epoch(self) -> int | None:
        return int(self.of("epoch")[-1]["epoch"]) if self.of("epoch") else None

    def _describe_death(self, exit_event: Event) -> Breakdown:
        how = ending(exit_event["code"])
        who = f"rank {exit_event['process']}" if self.scenario.launcher == "fork" else "the job"
        return Breakdown("died", f"{who} {how}", self._epoch(), {"output": last_lines(self.run_spec.output)})

    def _describe_hang(self, silence: float) -> Breakdown:
        names = {event["pid"]: f"rank {event['rank']}" for event in self.of("started")}
        evidence: dict[str, Any] = {
            "stacks": dump_stacks(self.processes(), self.run_spec.stacks, names),
            "output": last_lines(self.run_spec.output),
            "silent_seconds": round(silence, 1),
        }
        last = {e["rank"]: e["event"] for e in self.events if "rank" in e and e["event"] != "notice"}
        phases = {"opening": " while it was built", "closing": " while it was closed"}
        where = next((phases[kind] for kind in last.values() if kind in phases), "")
        return Breakdown("hung", f"the loader hung{where}", self._epoch(), evidence)


def describe_exception(event: Event, ranks: int) -> Breakdown:
    lines = [line.strip() for line in event["message"].splitlines() if line.strip()]
    # A worker's exception is often wrapped in its traceback, whose last line is the cause.
    gist = (lines[-1] if "Traceback" in event["message"] else lines[0])[:200] if lines else "no message"
    who = "the loader" if ranks == 1 else f"rank {event['rank']}"
    message = f"{who} raised {event['type']} in {event['during']}: {gist}"
    return Breakdown("raised", message, event["epoch"], {"traceback": event["traceback"][-8000:]})
