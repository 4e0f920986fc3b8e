"""Evaluate cases from the end of a run on a second harness, while pytest works from the start."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Self

from loaderproof._adapters.loading import AdapterError
from loaderproof._harness.controller.harness import Harness
from loaderproof._session.evaluator import Evaluator
from loaderproof._suite.cases import Case
from loaderproof_reports._formats.machine import usable_cores

_FEWEST_CASES = 50  # fewer do not repay another import of the loader


class Ahead:
    """Neighbouring cases share runs, so the two harnesses repeat few of each other's before they meet."""

    def __init__(self, main: Evaluator, cases: Sequence[Case]) -> None:
        self._main, self._pool = main, ThreadPoolExecutor(1)
        self._futures: dict[Case, Future[Evaluator]] = {}
        if len(cases) >= _FEWEST_CASES and usable_cores() > 1 and main.harness.allows_concurrent_runs():
            self._second = self._pool.submit(self._start)
            self._futures = {case: self._pool.submit(self._evaluate, case) for case in reversed(cases)}
        self._active = bool(self._futures)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        if self._active:
            with suppress(AdapterError):
                harness = self._second.result().harness
                harness.close()  # which ends the case that it may be in
                self._pool.shutdown()
                harness.close()  # for what that case wrote meanwhile

    def finished(self, following: Case) -> Iterator[Case]:
        """The cases whose results the main evaluator has just been given.

        If `following` has been begun, it is awaited. Otherwise it is left to the main evaluator.
        """
        if (future := self._futures.get(following)) is not None:
            if future.cancel():
                del self._futures[following]
            else:
                wait([future])
        while self._futures and self._futures[case := next(iter(self._futures))].done():
            with suppress(AdapterError):  # a second import failed, and the main evaluator does it all
                self._main.adopt(self._futures.pop(case).result(), case)
                yield case

    def _start(self) -> Evaluator:
        return Evaluator(Harness(self._main.harness.target, self._main.harness.timeout_scale))

    def _evaluate(self, case: Case) -> Evaluator:
        self._second.result().evaluate(case)
        return self._second.result()
