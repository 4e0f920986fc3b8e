"""The stand-in for a training loop: it reads each batch, and tallies what came."""

import math
import reprlib
import sys
import time
from array import array
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loaderproof_bench._workloads.base import Sample

_PAGE_BYTES = 4096
# Reading the clock twice costs as much as a fast loader spends on a record, so only some calls of
# `next` are timed. A prime, so that the timed ones do not fall in step with a loader's chunks.
_TIME_EVERY = 17
_END = object()
_FEWEST_TO_JUDGE, _ASCENDING = 8, 0.85


class Misread(Exception):
    """A batch is not made of the workload's samples."""


def _array(value: Any) -> NDArray[Any]:
    found: NDArray[Any] = value.numpy() if hasattr(value, "numpy") else np.asarray(value)
    return found


def _is_array(value: Any) -> bool:
    return bool(getattr(value, "shape", ()))


def sample_bytes(sample: Sample) -> int:
    sizes = (len(each) if isinstance(each, str | bytes) else _array(each).nbytes for each in sample.values())
    return sum(sizes)


class Consumer:
    """`example` is one transformed sample, and `size` the number of samples in the epoch."""

    def __init__(self, example: Sample, key: str, size: int, *, batched: bool, device: str = "cpu") -> None:
        self.seen = bytearray(size)
        """How often each id came. One byte a sample, so that the tally hardly shows in the memory."""
        self.content = 0.0
        """The sum of one value from each page of every array but the key."""
        self.waits = array("d")
        self.uncollated = False
        """Whether a batch came as a list of samples."""
        self.sample_bytes = sample_bytes(example)
        self.order: list[list[int]] | None = None
        """If it is a list, it gets the ids of each batch."""
        self.train: Callable[[Any], None] | None = None
        self._key, self._batched, self._device = key, batched, device
        self._arrays = [name for name, value in example.items() if _is_array(value)]
        self._strides = {
            name: _PAGE_BYTES // _array(example[name]).itemsize for name in self._arrays if name != key
        }

    @property
    def samples(self) -> int:
        return int(np.frombuffer(self.seen, np.uint8).sum())

    def consume(self, batches: Iterator[Any], most: int = sys.maxsize) -> int:
        """Read up to `most` steps, and say how many there were."""
        plain_records = not self._batched and not self._arrays
        steps, clock = 0, time.perf_counter
        while steps < most:
            started = clock()
            if (batch := next(batches, _END)) is _END:
                break
            self.waits.append(clock() - started)
            self.read(batch)
            steps += 1
            if plain_records:
                steps += self._read_records(islice(batches, min(_TIME_EVERY - 1, most - steps)))
        return steps

    def read(self, batch: Any) -> None:
        try:
            if self._batched or self._arrays:
                self._read_stacked(self._stacked(batch))
            else:
                self.seen[batch[self._key]] += 1
        except (LookupError, TypeError, ValueError) as error:
            raise _misread(batch, error) from None

    def synchronize(self) -> None:
        if self._device != "cpu":
            sys.modules["torch"].cuda.synchronize()

    def _read_records(self, records: Iterator[Any]) -> int:
        count, seen, key = 0, self.seen, self._key
        for record in records:
            try:
                seen[record[key]] += 1
            except (LookupError, TypeError, ValueError) as error:
                raise _misread(record, error) from None
            count += 1
        return count

    def _stacked(self, batch: Any) -> Any:
        names = (self._key, *self._strides)
        if not self._batched:
            return {name: _array(batch[name])[None] for name in names}
        if isinstance(batch, list | tuple):
            # A loader that leaves the stacking undone must not gain by it.
            self.uncollated = True
            return {name: np.stack([sample[name] for sample in batch]) for name in names}
        return batch

    def _read_stacked(self, batch: Any) -> None:
        keys, seen = _array(batch[self._key]), self.seen
        for index in (ids := (keys if keys.ndim == 1 else keys.reshape(len(keys), -1)[:, 0]).tolist()):
            seen[index] += 1
        if self.order is not None:
            self.order.append(ids)
        if self.train is not None:
            self.train(batch)
        for name, stride in self._strides.items():
            rows = _array(batch[name]).reshape(len(keys), -1)
            self.content += math.fsum(rows[:, ::stride].ravel().tolist())
        if self._device != "cpu":
            self._copy_to_device(batch)

    def _copy_to_device(self, batch: Any) -> None:
        torch = sys.modules["torch"]
        for name in self._arrays:
            torch.as_tensor(batch[name]).pin_memory().to(self._device, non_blocking=True)


class TokenConsumer(Consumer):
    """Of packed rows. It tallies tokens, and those from `vocabulary` on stand for the documents."""

    def __init__(self, length: int, vocabulary: int, documents: int, device: str = "cpu") -> None:
        example = {"input_ids": np.zeros(length, np.int64)}
        super().__init__(example, "input_ids", 8 * (vocabulary + documents), batched=True, device=device)
        self._counts, self._length, self._vocabulary = np.frombuffer(self.seen, np.int64), length, vocabulary

    @property
    def samples(self) -> int:
        return int(self._counts.sum()) // self._length

    def _read_stacked(self, batch: Any) -> None:
        if (rows := _array(batch[self._key])).shape[1:] != (self._length,) or rows.min() < 0:
            raise ValueError(f"input_ids must be rows of {self._length} tokens")
        np.add.at(self._counts, tokens := rows.ravel(), 1)
        if self.order is not None:
            self.order.append(tokens[tokens >= self._vocabulary].tolist())
        if self._device != "cpu":
            self._copy_to_device(batch)


def shuffle_caveat(order: list[list[int]]) -> str:
    """How the ids fall short of a shuffle, in which about every second one is above the one before."""

    def ascends(ids: list[int]) -> bool:
        return len(ids) >= _FEWEST_TO_JUDGE and bool(np.mean(np.diff(ids) > 0) > _ASCENDING)

    if not ascends([index for ids in order for index in ids]):
        return ""
    return "not shuffled" if ascends([ids[0] for ids in order if ids]) else "shuffles whole batches"


def _misread(batch: Any, error: Exception) -> Misread:
    what = "is not made of the workload's samples, or repeats one without end"
    return Misread(f"{reprlib.repr(batch)} {what} ({error!r})")


def content_of(sample: Sample, key: str) -> float:
    """What one sample adds to `Consumer.content`."""
    consumer = Consumer(sample, key, 1, batched=False)
    consumer.read({**sample, key: 0})
    return consumer.content
