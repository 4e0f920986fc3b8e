"""The proof that a round delivered its whole epoch."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def checksum_fault(
    tallies: Sequence[bytes], steps: Sequence[int], content: float, contents: Sequence[float] | None
) -> str | None:
    """What is wrong, given each rank's ids and steps, and what each sample should add to `content`."""
    seen = np.zeros(len(tallies[0]), np.uint32)
    for tally in tallies:
        seen += np.frombuffer(tally, np.uint8)
    faults = [_describe(seen == 0, "never came"), _describe(seen > 1, "came more than once")]
    if any(faults):
        return "; ".join(filter(None, faults))
    if len(set(steps)) > 1:
        return f"the ranks made unequal numbers of steps: {list(steps)}"
    return content_fault(seen, content, contents)


def content_fault(seen: NDArray[Any], content: float, contents: Sequence[float] | None) -> str | None:
    """`seen` says how often each sample came."""
    if not contents:
        return None
    period = len(contents)
    expected = math.fsum(each * int(seen[at::period].sum()) for at, each in enumerate(contents))
    rounding = 1e-9 * (len(seen) // period + 1) * math.fsum(map(abs, contents))
    if math.isclose(content, expected, rel_tol=0, abs_tol=rounding):
        return None
    return f"the values read from the arrays sum to {content:.12g}, not {expected:.12g}"


def count_fault(seen: NDArray[Any], expected: NDArray[Any], remainder: int, what: str) -> str | None:
    """Nothing may come more often than the files hold it, and at most `remainder` in all less often."""
    if surplus := int(np.maximum(seen - expected, 0).sum()):
        return f"{surplus:,} {what} came more often than the files hold them"
    if (lost := int((expected - seen).sum())) > remainder:
        return f"{lost:,} of {expected.sum():,} {what} never came, and at most {remainder:,} may be dropped"
    return None


def _describe(wrong: NDArray[np.bool_], what: str) -> str:
    if not wrong.any():
        return ""
    return f"{wrong.sum()} of {len(wrong)} samples {what} (the first is {wrong.argmax()})"
