"""The states of random number generators as bytes, cheaply enough to follow them batch by batch."""

from __future__ import annotations

import _random
import array
import ctypes
import json
import random
import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch

from dataloader2._core import rng
from dataloader2._core.graph import GENERATORS
from dataloader2._core.objects import reachable

T = TypeVar("T")
States = dict[str, Any]  # bytes by a generator's name, and a number for a sampler's epoch

_PYTHON: Any = random.seed.__self__  # type: ignore[attr-defined]
_NUMPY: Any = np.random.mtrand._rand
GLOBALS: dict[str, Any] = {"random": _PYTHON, "numpy": _NUMPY, "torch": torch.default_generator}

_TWISTER_BYTES = 625 * 4  # a Mersenne Twister's words, and its place among them
_SPARE = struct.Struct("<?d")  # the unused one of a pair of normal variates


def _python_memory() -> Any:
    """The place and the words of `random`, if they lie as expected. `getstate` makes 625 objects of them."""
    header = object.__basicsize__
    if _random.Random.__basicsize__ < header + _TWISTER_BYTES:
        return None
    memory = (ctypes.c_char * _TWISTER_BYTES).from_address(id(_PYTHON) + header)
    *words, place = _PYTHON.getstate()[1]
    return memory if memory.raw == array.array("I", [place, *words]).tobytes() else None


_PYTHON_MEMORY = _python_memory()


def held_generators(root: Any) -> dict[str, Any]:
    """Those among its attributes that have a state and are not global, by their paths."""
    return {
        path: value
        for path, value in reachable(root)
        if isinstance(value, GENERATORS)
        and not (rng.is_global(value) or isinstance(value, random.SystemRandom))
    }


def state_of(generator: Any) -> bytes:
    if generator is _PYTHON and _PYTHON_MEMORY is not None:
        raw, spare = _PYTHON_MEMORY.raw, generator.gauss_next
        return b"".join((b"T", raw[4:], raw[:4], _SPARE.pack(spare is not None, spare or 0.0)))
    if isinstance(generator, torch.Generator):
        return generator.get_state().numpy().tobytes()
    if isinstance(generator, random.Random):
        _, words, spare = generator.getstate()
        return b"T" + array.array("I", words).tobytes() + _SPARE.pack(spare is not None, spare or 0.0)
    if generator is _NUMPY and (memory := _numpy_memory()) is not None:
        pair = rng.spare_normal()
        return b"".join((b"T", memory.raw, _SPARE.pack(pair["has_gauss"], pair["gauss"])))
    legacy = isinstance(generator, np.random.RandomState)
    state = generator.get_state(legacy=False) if legacy else generator.bit_generator.state
    return json.dumps(state, default=lambda value: value.tolist()).encode()


def set_state(generator: Any, state: bytes) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
    elif state.startswith(b"T"):
        _set_twister(generator, state[1 : 1 + _TWISTER_BYTES], *_SPARE.unpack_from(state, 1 + _TWISTER_BYTES))
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(json.loads(state))
    else:
        generator.bit_generator.state = json.loads(state)


def _set_twister(generator: Any, raw: bytes, has_spare: bool, spare: float) -> None:
    words = array.array("I", raw)
    if words[-1] >= len(words):
        raise ValueError(f"A Mersenne Twister has no place {words[-1]}.")
    if generator is _PYTHON and _PYTHON_MEMORY is not None:
        _PYTHON_MEMORY.raw, generator.gauss_next = raw[-4:] + raw[:-4], spare if has_spare else None
    elif isinstance(generator, random.Random):
        generator.setstate((3, tuple(words), spare if has_spare else None))
    elif generator is _NUMPY and not (has_spare or rng.spare_normal()["has_gauss"]) and _numpy_memory():
        _numpy_memory().raw = raw
    else:
        generator.set_state(("MT19937", words[:-1].tolist(), words[-1], has_spare, spare))


def global_states(names: Iterable[str] = GLOBALS) -> States:
    return {name: state_of(GLOBALS[name]) for name in names}


def set_globals(states: Mapping[str, Any]) -> None:
    for name in GLOBALS.keys() & states.keys():
        set_state(GLOBALS[name], states[name])


def _numpy_memory() -> Any:
    """NumPy's `get_state` takes as long as a whole batch of tokens."""
    bits = _NUMPY._bit_generator
    if type(bits) is not np.random.MT19937:
        return None
    return (ctypes.c_char * _TWISTER_BYTES).from_address(bits.ctypes.state_address)


class Follower:
    """Knows the state of each global generator that has been used since the follower was made."""

    def __init__(self) -> None:
        self.used: States = {}
        self._initial = global_states()
        self._bits, self._numpy = _NUMPY._bit_generator, _numpy_memory()
        self._has_spare = True
        self._seen: tuple[Any, ...] = (None, None, None)

    def update(self) -> bool:
        """Whether `used` has changed, in which case it is a new dict."""
        # Using up a spare normal variate changes none of NumPy's words.
        words_tell = self._numpy is not None and not self._has_spare and _NUMPY._bit_generator is self._bits
        now = (
            state_of(_PYTHON),
            self._numpy.raw if words_tell else state_of(_NUMPY),
            torch.default_generator.get_state().numpy().tobytes(),
        )
        if now == self._seen:
            return False
        changed = [name for name, new, old in zip(GLOBALS, now, self._seen, strict=True) if new != old]
        self._seen, self._has_spare = now, bool(rng.spare_normal()["has_gauss"])
        states = self.used | global_states(changed)
        used = {name: state for name, state in states.items() if state != self._initial[name]}
        self.used, before = used, self.used
        return used != before


class StandIn:
    """Saved states that replace some global generators during `run`, and go on from call to call."""

    def __init__(self, states: Mapping[str, Any]) -> None:
        self.states = {name: states[name] for name in GLOBALS if name in states}
        self.running = False
        self._real = global_states(self.states)

    def run(self, function: Callable[..., T], *args: Any) -> T:
        if self.running or not self.states:
            return function(*args)
        outer = global_states(self.states)
        try:
            self.running = True
            set_globals(self.states)
            return function(*args)
        finally:
            self.states, self.running = global_states(self.states), False
            set_globals(outer)

    def leave(self, names: Iterable[str]) -> None:
        for name in names:
            self.states.pop(name, None)

    def give_way(self) -> None:
        """Leave a generator to the program if that has used it, seeded it or restored it meanwhile."""
        real = global_states(self.states)
        self.states = {name: state for name, state in self.states.items() if real[name] == self._real[name]}
