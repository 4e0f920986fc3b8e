"""One live run of a program: its events as they come, its processes, and how it ended."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, cast

import psutil

from loaderproof._contract import Promises, Unsupported
from loaderproof._harness.controller.host import HostWatch
from loaderproof._harness.controller.server import Server, last_lines
from loaderproof._harness.controller.stuck import in_harness, where_stuck
from loaderproof._harness.controller.tree import cluster_workers, descendants
from loaderproof._harness.controller.watchdog import Watchdog, dump_stacks
from loaderproof._harness.errors import HarnessError
from loaderproof._history import Breakdown, E, History, events
from loaderproof._history.events import Done, Event, Exited, HarnessFailed, Launched, Over, Raised, Refused
from loaderproof._probes.touches import wait_until
from loaderproof._remote.program import Program, RunSpec
from loaderproof_reports._text import ending

P = TypeVar("P", bound=Program)

# How `close` behaves is one requirement's subject; other runs only give it a chance to tidy up.
_CLOSE_SECONDS = 2.0
# One rank's death breaks the others' collectives, and they may say so before its exit is recorded.
_ECHO_SECONDS = 0.2
_PREPARE_PATIENCE = 120.0
# A loader that retries a planted fault for ever is never silent. The usual bounds are under ten.
_MOST_FIRINGS = 40
# On a cluster each retry may start a process, so fewer are waited for if no step comes between them.
_MOST_FRUITLESS_FIRINGS = 12


class Job(Generic[P]):
    def __init__(self, run_spec: RunSpec, promises: Promises, scale: float, host: HostWatch) -> None:
        self.run_spec, self.scenario, self.promises = run_spec, cast(P, run_spec.program), promises
        self.events: list[Event] = []
        self._scale, self._log, self._offset = scale, run_spec.folder / events.LOG, 0
        self._host = host
        self._hang: Breakdown | None = None
        self._by_kind: dict[type[Event], list[Any]] = {}
        self._supervisors: dict[Server, psutil.Process] = {}
        self._clusters: list[psutil.Process] = []
        self._fruitless = 0  # firings since the last step

    def launch(self, servers: Sequence[Server]) -> None:
        """The servers fork the ranks in turn, beginning with another server in each repeat."""
        self.run_spec.save()
        self._log.touch()
        for at, server in enumerate(servers):
            part = slice((at + self.run_spec.repeat) % len(servers), None, len(servers))
            supervisor, cluster = server.ask("start", (self.run_spec.folder, part))
            self._supervisors[server] = psutil.Process(supervisor)
            self._clusters += [psutil.Process(cluster)] if cluster else []

    def of(self, kind: type[E]) -> list[E]:
        return self._by_kind.get(kind, [])

    def all_ranks(self, kind: type[Event]) -> bool:
        return len({event.rank for event in self.of(kind)}) >= self.scenario.ranks

    def over(self) -> bool:
        """Whether every rank has exited."""
        return len(self.of(Over)) == len(self._supervisors)

    def processes(self) -> list[psutil.Process]:
        """Every live process of the run, orphans included. A server's cluster serves one run at a time."""
        own = [process for supervisor in self._supervisors.values() for process in descendants(supervisor)]
        return own + [process for cluster in self._clusters for process in cluster_workers(cluster)]

    def wait(self, until: Callable[[], object] = lambda: False, patience: float | None = None) -> bool:
        """Whether `until` came true before the run finished, broke down or hung. It is asked often."""
        if self._hang or not self._watch(lambda: self.of(Launched), _PREPARE_PATIENCE):
            return False
        return self._watch(until, patience or self.scenario.patience)

    def watchdog(self, patience: float) -> Watchdog:
        return Watchdog(patience * self._scale, self.processes, self.promises.idle_seconds)

    def history(self) -> History[P]:
        """Wait for the run's end. Raises Unsupported or HarnessError if there is nothing to check."""
        self.wait()
        if self.all_ranks(Done):
            wait_until(self.closed, _CLOSE_SECONDS)
        elif self._trouble() and not self._hang:
            time.sleep(_ECHO_SECONDS)
            self.read()
        if refusals := self.of(Refused):
            raise Unsupported(refusals[0].reason or "the adapter gives no reason")
        breakdown = None if self.all_ranks(Done) else self._breakdown()
        return History(self.scenario, self.promises, tuple(self.events), breakdown)

    def check_host(self, error: Exception | None = None) -> None:
        """Raises HostShort if the run, or the checking process in `error`, ran out of something."""

        def said() -> str:
            with contextlib.suppress(OSError, ValueError):  # a full disk leaves no log, or half a line
                self.read()
            told = (
                event for event in self.events if isinstance(event, Raised | HarnessFailed | events.Notice)
            )
            exits = (ending(event.code) for event in self.of(Exited))
            output = self.run_spec.output.read_text(errors="replace") if self.run_spec.output.exists() else ""
            return "\n".join([str(error), *(str(vars(event)) for event in told), *exits, output])

        self._host.check(said)

    def stop(self) -> None:
        for server, supervisor in self._supervisors.items():
            with contextlib.suppress(HarnessError):
                server.ask("stop", supervisor.pid)
        wait_until(lambda: not self.processes(), 10.0)  # the server may have been killed instead
        for process in self.processes() if self._clusters else ():  # or the next run would be charged with it
            with contextlib.suppress(psutil.Error):
                process.kill()
        for server in self._supervisors if self._clusters else ():
            with contextlib.suppress(HarnessError):
                server.ask("rest", None)
        if not self.over() and not self.all_ranks(Done):
            # A loader that kills its parent leaves no supervisor to tidy up.
            sessions = {supervisor.pid for supervisor in self._supervisors.values()}
            for pid in psutil.pids():
                with contextlib.suppress(OSError):
                    if os.getsid(pid) in sessions:
                        os.kill(pid, signal.SIGKILL)

    def read(self) -> bool:
        """Take in the new events, and say whether any was progress."""
        if os.stat(self._log).st_size == self._offset:
            return False
        with open(self._log, "rb") as log:
            log.seek(self._offset)
            lines = log.read().split(b"\n")[:-1]
        self._offset += sum(len(line) + 1 for line in lines)
        self.events += (fresh := [events.decode(line) for line in lines])
        for event in fresh:
            self._by_kind.setdefault(type(event), []).append(event)
            if isinstance(event, events.Step | events.Fired):
                self._fruitless = self._fruitless + 1 if isinstance(event, events.Fired) else 0
        return not all(isinstance(event, events.Notice) for event in fresh)

    def closed(self) -> bool:
        self.read()
        return self.all_ranks(events.Closed) or self.over()

    def _watch(self, until: Callable[[], object], patience: float) -> bool:
        watchdog = self.watchdog(patience)
        while True:
            if self.read():
                watchdog.progress()
            self._host.sample()
            if until():
                return True
            if self._finished():
                return False
            if too_often := self._retries_without_end():
                message = f"the loader hung, running into the same fault more than {too_often}"
                self._hang = Breakdown("hung", message, None, {"output": last_lines(self.run_spec.output)})
                return False
            if watchdog.expired():
                self._hang = self._describe_hang(watchdog.silence)
                return False
            time.sleep(0.01 if watchdog.silence < 0.5 else 0.05)

    def _retries_without_end(self) -> str | None:
        if len(self.of(events.Fired)) > _MOST_FIRINGS:
            return f"{_MOST_FIRINGS} times"
        if self.promises.remote_workers and self._fruitless > _MOST_FRUITLESS_FIRINGS:
            return f"{_MOST_FRUITLESS_FIRINGS} times with no step between"
        return None

    def _trouble(self) -> bool:
        return bool(self.of(Raised) or self.of(HarnessFailed) or any(each.code for each in self.of(Exited)))

    def _finished(self) -> bool:
        if self.over() or self.of(Refused) or self.all_ranks(Done):
            return True
        return self._trouble() and not self.scenario.survives_trouble

    def _breakdown(self) -> Breakdown:
        output = last_lines(self.run_spec.output)
        if not self.of(Launched) and not self.of(HarnessFailed):
            raise HarnessError(f"the adapter's prepare() hung or died:\n{output}")
        explained = {event.rank for event in (*self.of(HarnessFailed), *self.of(Done), *self.of(Raised))}
        forked = self.scenario.launcher == "fork"
        # The exit of a launcher says nothing new once one of its ranks has said what went wrong.
        echo = not forked and self._trouble() and explained
        silent = [] if echo else [event for event in self.of(Exited) if event.rank not in explained]
        if self._hang:
            return self._hang
        started = self.of(events.Started)
        if silent and started:
            who, (phase, epoch) = (
                f"rank {silent[0].rank}" if forked else "the job",
                self._phase(silent[0].rank),
            )
            return Breakdown("died", f"{who} {ending(silent[0].code)}{phase}", epoch, {"output": output})
        if self.of(Raised):
            return describe_exception(self.of(Raised)[0], self.scenario.ranks)
        causes = [event.traceback for event in self.of(HarnessFailed)]
        raise HarnessError(causes[0] if causes else f"no rank started:\n{output}")

    def _phase(self, rank: int) -> tuple[str, int | None]:
        """What a rank was last seen to begin, and in which epoch."""
        phase, epoch, steps = "", None, 0
        for event in (event for event in self.events if event.rank == rank):
            if isinstance(event, events.Phase):
                phase, epoch = f" {event.where}".rstrip(), epoch if event.epoch is None else event.epoch
            elif isinstance(event, events.EpochStarted):
                phase, epoch, steps = "", event.epoch, 0
            steps += isinstance(event, events.Step)
        return phase or (f" after step {steps:,}" if steps else ""), epoch

    def _describe_hang(self, silence: float) -> Breakdown:
        names = {event.pid: f"rank {event.rank}" for event in self.of(events.Started)}
        stacks = dump_stacks(self.processes(), self.run_spec.stacks, names)
        evidence: dict[str, Any] = {
            "stacks": stacks,
            "output": last_lines(self.run_spec.output),
            "silent_seconds": round(silence, 1),
        }
        # A launcher's exit is not that of a rank.
        ended = [*self.of(Done), *(self.of(Exited) if self.scenario.launcher == "fork" else ())]
        waiting = set(range(self.scenario.ranks)) - {event.rank for event in ended} or {0}
        phases = {rank: self._phase(rank) for rank in waiting}

        def suspicion(rank: int) -> tuple[bool, int, bool]:
            """The others may only be waiting for the rank that is in the loader and furthest behind."""
            phase, epoch = phases[rank]
            between_steps = not phase or phase.startswith(" after step")
            return in_harness(stacks, f"rank {rank}"), -1 if epoch is None else epoch, between_steps

        rank = min(phases, key=suspicion)
        who = "the loader" if self.scenario.ranks == 1 else f"rank {rank}"
        message = f"{who} hung{phases[rank][0]}{where_stuck(stacks, f'rank {rank}')}"
        return Breakdown("hung", message, phases[rank][1], evidence)


def describe_exception(event: Raised, ranks: int) -> Breakdown:
    lines = [line.strip() for line in event.message.splitlines() if line.strip()]
    # A worker's exception is often wrapped in its traceback, whose last line is the cause.
    gist = (lines[-1] if "Traceback" in event.message else lines[0])[:200] if lines else "no message"
    who = "the loader" if ranks == 1 else f"rank {event.rank}"
    message = f"{who} raised {event.type} in {event.during}: {gist}"
    return Breakdown("raised", message, event.epoch, {"traceback": event.traceback[-8000:]})
