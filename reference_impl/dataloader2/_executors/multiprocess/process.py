"""The life of a child process, from both sides: starting it, tying it to its owner, and ending it."""

from __future__ import annotations

import contextlib
import faulthandler
import fcntl
import gc
import io
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle
import numpy as np
import torch

from dataloader2._core.memmaps import reduce_memmap
from dataloader2._executors.transport.channel import Channel, Kind, Message, keep_from_children
from dataloader2._executors.transport.failure import Failure

# By default a child that is told to stop has this long to leave. The owner waits a little longer, then kills.
GRACE = 0.5
_ANSWER = 0.5  # how long the owner waits for an exit or a stack that should come at once
_STACK_SIGNAL = signal.SIGUSR2


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends lambdas and local classes by value, and by name all that the child can import."""

    def reducer_override(self, value: Any) -> Any:
        main = sys.modules["__main__"]
        if callable(value) and getattr(value, "__module__", None) == "__main__" and hasattr(main, "__file__"):
            # A child imports the script again, though not a package's __main__.py.
            imported = os.path.basename(main.__file__ or "") not in ("__main__.py", "<stdin>")
            if imported and getattr(main, getattr(value, "__qualname__", ""), None) is value:
                return NotImplemented
        if isinstance(value, np.ndarray) and (mapped := reduce_memmap(value)):
            return mapped
        # multiprocessing's own objects. torch's reducers would move every tensor into /dev/shm.
        reduce = ForkingPickler._extra_reducers.get(type(value))  # type: ignore[attr-defined]
        of_torch = reduce and reduce.__module__ == "torch.multiprocessing.reductions"
        if reduce and not callable(value) and (not of_torch or is_shared(value)):
            return reduce(value)
        return super().reducer_override(value)


def is_shared(value: Any) -> bool:
    """Whether it is a tensor or a storage after `share_memory_`, by which a user reaches running workers."""
    if isinstance(value, torch.Tensor):
        value = value.untyped_storage() if value.layout is torch.strided else None
    storage = getattr(value, "_untyped_storage", value)
    on_cpu = isinstance(storage, torch.UntypedStorage) and storage.device.type == "cpu"
    return on_cpu and storage.is_shared() and storage.filename is None


def dumps(value: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
    return file.getvalue()


class _Job:
    """A job. A forked child finds it here; any other gets it over its channel, after it has started.

    It is pickled while the process starts, the only time at which locks and queues can be. Sent with the
    process, a large graph would make each start wait until that child had imported torch.
    """

    def __init__(self, job: Any) -> None:
        self.job = job
        self.pickled: bytes | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            self.pickled = dumps(self.job)
        except Exception as error:
            error.add_note(
                "The graph or dataset and its callbacks must be picklable under spawn and forkserver. "
                "Open files and make locks inside the worker, or use multiprocessing_context='fork'."
            )
            raise
        return _Job, (None,)


class Child:
    """The owner's handle on a process that runs `serve(job, channel, first messages, *handles)`."""

    def __init__(
        self,
        context: Any,
        name: str,
        serve: Callable[..., None],
        job: Any,
        *handles: Any,
        grace: float = GRACE,
    ) -> None:
        self.name, self.grace = name, grace
        self.ready = False
        ours, theirs = socket.socketpair()
        self._lifeline, their_lifeline = socket.socketpair()
        self.channel = Channel(ours)
        keep_from_children(ours)
        keep_from_children(self._lifeline)
        tripwire, self._tripwire = context.Pipe(duplex=False)
        keep_from_children(self._tripwire)
        wrapper = _Job(job)
        arguments = (name, grace, serve, wrapper, theirs, their_lifeline, tripwire, *handles)
        self.process = context.Process(target=_main, args=arguments, name=name, daemon=True)
        with theirs, their_lifeline, tripwire:
            try:
                self.process.start()
            except BaseException:
                self._hang_up()
                self._tripwire.close()
                raise
        if wrapper.pickled is not None:
            self.channel.post(Kind.JOB, 0, wrapper.pickled)

    def exit_reason(self) -> str:
        self.process.join(_ANSWER)
        code = self.process.exitcode
        who = f"DataLoader2 {self.name} (pid {self.process.pid})"
        if code is None:
            return f"{who} closed its connection unexpectedly."
        if code >= 0:
            return f"{who} exited unexpectedly with exit code {code}. Its output may say why."
        name = next((known.name for known in signal.Signals if known == -code), "unknown")
        hint = " The system may have run out of memory." if code == -signal.SIGKILL else ""
        return f"{who} was killed by signal {-code} ({name}).{hint}"

    def stack(self) -> str:
        """Where the process stands. It answers even while a call into C holds the GIL."""
        text = b""
        if self.ready:
            with contextlib.suppress(OSError):
                os.kill(self.process.pid, _STACK_SIGNAL)
                self._lifeline.settimeout(_ANSWER)
                while data := self._lifeline.recv(1 << 16):
                    text += data
                    self._lifeline.settimeout(0.1)
        return text.decode(errors="replace") or "It does not answer: it is stopped, or still starting."

    def _hang_up(self) -> None:
        with contextlib.suppress(OSError):  # it may be at work although its first message is still unread
            self.channel.socket.shutdown(socket.SHUT_RD)
            self.ready = self.ready or bool(self.channel.socket.recv(1, socket.MSG_DONTWAIT))
        self.channel.socket.close()
        self._lifeline.close()


def stop(children: Iterable[Child]) -> None:
    children = list(children)
    for child in children:
        child._hang_up()
    deadline = time.monotonic() + max((child.grace for child in children), default=0.0) + _ANSWER
    try:
        for child in children:
            child.process.join(max(0.0, deadline - time.monotonic()) if child.ready else 0.05)
    finally:
        for child in children:
            child.process.kill()
            child._tripwire.close()
    deadline = time.monotonic() + 2 * _ANSWER
    for child in children:
        child.process.join(max(0.0, deadline - time.monotonic()))
        if child.process.exitcode is not None:
            child.process.close()


def _main(
    name: str,
    grace: float,
    serve: Callable[..., None],
    wrapper: _Job,
    end: socket.socket,
    lifeline: socket.socket,
    tripwire: Connection[Any, Any],
    *handles: Any,
) -> None:
    # Ctrl-C is the owner's to handle, and handlers inherited from it would act in its name.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    _die_with_owner(tripwire)
    keep_from_children(end)  # or a fork made by a transform would hide this process's death
    lifeline.setblocking(True)
    threading.Thread(target=_leave_with_owner, args=(lifeline, grace), name="lifeline", daemon=True).start()
    faulthandler.register(_STACK_SIGNAL, file=lifeline.fileno(), all_threads=True)
    gc.freeze()  # a collection would touch, and so copy, every page shared with the owner
    torch.set_num_threads(1)
    channel = Channel(end)
    with contextlib.suppress(EOFError, ConnectionError):
        job = wrapper.job
        messages: list[Message] = []
        while job is None and not messages:
            messages = channel.receive(wait=True)
        try:
            job = pickle.loads(messages.pop(0)[2]) if job is None else job
        except Exception as error:
            channel.send(Kind.END, None, Failure.of(error, name))
            while True:
                channel.receive(wait=True)
        channel.send(Kind.READY, None)
        serve(job, channel, messages, *handles)


def _die_with_owner(tripwire: Connection[Any, Any]) -> None:
    """Have Linux kill this process when the pipe's one writer is gone, even while C code holds the GIL."""
    if sys.platform == "linux":
        fcntl.fcntl(tripwire, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(tripwire, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(tripwire, fcntl.F_SETFL, os.O_ASYNC)


def _leave_with_owner(lifeline: socket.socket, grace: float) -> None:
    with contextlib.suppress(OSError):
        lifeline.recv(1)
    time.sleep(grace)
    os._exit(0)
