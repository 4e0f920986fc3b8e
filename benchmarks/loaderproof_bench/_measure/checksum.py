"""The proof that a round delivered its whole epoch."""

import math
from collections.abc import Sequence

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
    if contents:
        cycles, rest = divmod(len(seen), len(contents))
        expected = cycles * math.fsum(contents) + math.fsum(contents[:rest])
        rounding = 1e-9 * (cycles + 1) * math.fsum(map(abs, contents))
        if not math.isclose(content, expected, rel_tol=0, abs_tol=rounding):
            return f"the values read from the arrays sum to {content:.12g}, not {expected:.12g}"
    return None


def _describe(wrong: NDArray[np.bool_], what: str) -> str:
    if not wrong.any():
        return ""
    return f"{wrong.sum()} of {len(wrong)} samples {what} (the first is {wrong.argmax()})"
