"""The global generators of `random`, NumPy and torch, which users' transforms use."""

from __future__ import annotations

import contextlib
import os
import random
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

T = TypeVar("T")

_MASK = 2**64 - 1
# A swap costs more than a small item, so one swap may serve a short run of them.
_RUN_ITEMS = 64
_RUN_SECONDS = 0.002
# A loader waits this long for one on another thread, which may in turn be waiting for its items.
_TURN_SECONDS = 5.0


def mix(seed: int, number: int) -> int:
    """The seed of item or block `number`: SplitMix64, since a SeedSequence costs more than a small item."""
    value = (seed + (number + 1) * 0x9E3779B97F4A7C15) & _MASK
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return value ^ (value >> 31)


def seed_globals(seed: int) -> None:
    # NumPy and torch fill the same generator from 32 bits, so each gets its own half.
    random.seed(seed)
    np.random.seed(seed >> 32)
    torch.default_generator.manual_seed(seed)


def snapshot() -> tuple[Any, ...]:
    """A value that changes whenever a global generator is used."""
    numpy_state: Any = np.random.get_state()
    torch_state = torch.default_generator.get_state().numpy().tobytes()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:], torch_state


def is_global(generator: Any) -> bool:
    globals_ = torch.default_generator, np.random.mtrand._rand, random.seed.__self__  # type: ignore[attr-defined]
    return any(generator is each for each in globals_)


def spare_normal() -> Any:
    """The unused one of a pair of normal variates, as the `has_gauss` and `gauss` of a NumPy state."""
    return _with_stand_in(np.random.mtrand._rand.get_state, False)


class _States(NamedTuple):
    """NumPy's bit generator is exchanged, which is fifty times cheaper than copying its state."""

    python: Any
    torch: Any
    numpy: Any
    spare_normal: Any  # the unused one of a pair of normal variates, which that exchange forgets

    @classmethod
    def current(cls) -> _States:
        bits = np.random.mtrand.get_bit_generator()
        return cls(random.getstate(), torch.default_generator.get_state(), bits, spare_normal())

    def install(self) -> None:
        random.setstate(self.python)
        torch.default_generator.set_state(self.torch)
        np.random.mtrand.set_bit_generator(self.numpy)
        if self.spare_normal["has_gauss"]:
            _with_stand_in(np.random.mtrand._rand.set_state, self.spare_normal)


_STAND_IN = np.random.SFC64(0)


def _with_stand_in(function: Callable[[Any], Any], argument: Any) -> Any:
    """Read or write NumPy's state while a small generator stands in for the real one."""
    state: Any = np.random.mtrand._rand
    real = state._bit_generator
    try:
        state._bit_generator = _STAND_IN
        return function(argument)
    finally:
        state._bit_generator = real


@dataclass(eq=False, slots=True)
class _Swap:
    thread: int = field(default_factory=threading.get_ident)
    outer: _States | None = None
    installed: bool = False
    takes_turn: bool = False


class _Swaps:
    """The swaps that are under way in this process, oldest first."""

    def __init__(self) -> None:
        self.stack: list[_Swap] = []
        self.new_locks()

    def new_locks(self) -> None:
        self.changing, self.turn = threading.RLock(), threading.RLock()
        self.queue = threading.Lock()  # or a thread in a tight loop would take every turn


_swaps = _Swaps()
os.register_at_fork(after_in_child=_swaps.new_locks)


class PrivateRNG:
    """During `run`, the global generators are this object's. Outside, they are the caller's, undisturbed.

    With `exclusive`, threads take turns, so that two loaders never use each other's generators.
    """

    def __init__(self, *, exclusive: bool = False) -> None:
        self._exclusive = exclusive
        self._states = _States(
            random.getstate(), torch.default_generator.get_state(), np.random.MT19937(0), {"has_gauss": 0}
        )

    def run(self, function: Callable[..., T], *args: Any) -> T:
        swap = _Swap()
        try:
            try:
                self._enter(swap)
                return function(*args)
            finally:
                self._leave(swap)
        except BaseException:
            self._leave(swap)  # Ctrl-C may have cut the first call short
            raise

    def around(self, items: Iterator[Any]) -> Iterator[Any]:
        """The items, each made under these generators when it is asked for."""
        while True:
            try:
                item = self.run(next, items)
            except StopIteration:
                return
            yield item

    def in_runs(self, take: Callable[[list[Any]], bool]) -> Iterator[Any]:
        """The items that `take` appends to a list at each call, until it returns False or raises."""
        more = True
        while more:
            run: list[Any] = []
            try:
                more = self.run(take, run)
            except Exception:
                yield from run
                raise
            yield from run

    def _enter(self, swap: _Swap) -> None:
        if self._exclusive and not any(s.takes_turn and s.thread == swap.thread for s in _swaps.stack):
            swap.takes_turn = True
            with _swaps.queue:
                self._exclusive = _swaps.turn.acquire(timeout=_TURN_SECONDS)
            if not self._exclusive:
                warnings.warn(
                    "Two loaders without workers are running at once on different threads, so they share the "
                    "global generators and their random numbers will not repeat. Give one of them a worker.",
                    stacklevel=2,
                )
        with _swaps.changing:
            swap.outer = _States.current()
            _swaps.stack.append(swap)
            self._states.install()
            swap.installed = True

    def _leave(self, swap: _Swap) -> None:
        """May be repeated, and may follow any part of `_enter`."""
        stack = _swaps.stack
        with _swaps.changing:
            if swap.outer is not None and swap in stack:
                if swap is not stack[-1]:  # another thread swapped since, and now restores what we found
                    stack[stack.index(swap) + 1].outer = swap.outer
                else:
                    if swap.installed:
                        self._states, swap.installed = _States.current(), False
                    swap.outer.install()
                stack.remove(swap)
        if swap.takes_turn:
            with contextlib.suppress(RuntimeError):  # not held
                _swaps.turn.release()


def take_briefly(items: Iterator[Any], run: list[Any]) -> bool:
    """For `PrivateRNG.in_runs`: take enough small items to make up for a swap. False at their end."""
    until = time.perf_counter() + _RUN_SECONDS
    for item in items:
        run.append(item)
        if len(run) == _RUN_ITEMS or time.perf_counter() > until:
            return True
    return False
