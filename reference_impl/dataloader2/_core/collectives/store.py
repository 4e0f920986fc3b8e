"""The job's key-value store. Unlike a collective, it needs no other rank to take part."""

from __future__ import annotations

import _thread
import contextlib
import logging
import time
import weakref
from collections import Counter
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

import torch.distributed as dist

from dataloader2.error import RankError

QUIET_SECONDS = 10.0  # after which a rank says what it is waiting for
# A busy store gets so many seconds, however short the timeout and whatever has become of the other ranks.
_LEAST_PATIENCE = 5.0
_ABSENT = "-"

_log = logging.getLogger("dataloader2")
_uses: weakref.WeakKeyDictionary[Any, Counter[str]] = weakref.WeakKeyDictionary()


class JobStore:
    """A part of the store. The store outlives a restart of the ranks, and may end before the last of them."""

    def __init__(self, name: str, timeout: float, lost_a_rank: Callable[[], bool] = bool) -> None:
        c10d = dist.distributed_c10d
        self._store = c10d.PrefixStore(f"dataloader2/{name}", c10d._get_default_store())
        self._timeout, self._lost_a_rank = timeout, lost_a_rank

    def call(self, method: str, *args: Any, if_ended: Any = None) -> Any:
        """Made on a thread, since on a broken network torch's call heeds neither our timeout nor Ctrl-C."""
        answers = SimpleQueue[Any]()
        _thread.start_new_thread(_answer, (answers, getattr(self._store, method), args))
        answer = self._wait(answers)
        if not isinstance(answer, Exception):
            return answer
        if if_ended is None:
            raise RankError(f"The job's store has ended, so its host or rank 0 is gone: {answer}") from None
        return if_ended

    def get(self, key: str) -> str | None:
        """Not the store's own `get`, which waits for a key that is missing."""
        text: str = self.call("compare_set", key, _ABSENT, _ABSENT).decode()
        return None if text == _ABSENT else text

    def first_to_say(self, key: str, text: str) -> str:
        """What the first process to get here said under this key. It waits for nobody."""
        # The rank that hosts the store may have finished, which `uneven="keep"` allows.
        first: str = self.call("compare_set", key, "", text, if_ended=text.encode()).decode()
        return first

    def _wait(self, answers: SimpleQueue[Any]) -> Any:
        began, patience = time.monotonic(), _LEAST_PATIENCE
        while True:
            with contextlib.suppress(Empty):
                return answers.get(timeout=patience)
            waited, patience = time.monotonic() - began, 0.25
            if waited > self._timeout or self._lost_a_rank():
                raise RankError(
                    f"The job's store did not answer within {waited:.0f} seconds. "
                    "Its host is down, or the network is cut."
                )


def _answer(answers: SimpleQueue[Any], method: Callable[..., Any], args: tuple[Any, ...]) -> None:
    try:
        answers.put(method(*args))
    except Exception as error:
        answers.put(error)


def uses() -> Counter[str]:
    """How often this process has used each name in this job, so that ranks can match their nth uses."""
    return _uses.setdefault(dist.group.WORLD, Counter())


def wait_until(
    done: Callable[[], bool],
    timeout: float,
    waiting_for: Callable[[], str] | None,
    pause: Callable[[float], Any] = time.sleep,
) -> bool:
    """False if the time ran out. Ctrl-C ends the wait."""
    began = time.monotonic()
    while not done():
        waited = time.monotonic() - began
        if waited > timeout:
            return False
        if waiting_for is not None and waited > QUIET_SECONDS:
            _log.warning("%s", waiting_for())
            waiting_for = None
        pause(min(0.0005 + waited / 8, 0.25))
    return True
