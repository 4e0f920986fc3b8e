"""How much data a row needs, so that its rounds take about as long as every other row's."""

import math

# A trial of a few steps may time nothing but a buffer, and overrate the loader without bound.
_MOST_GROWTH = 32
_MOST_SAMPLES = 2**25
# Evenly paced, the warm-up after the first batch lasts up to a third of the timed part. Far less
# means that it came out of a buffer, and so may the timed part.
_BURST = 1 / 12


def smallest_size(world_size: int, workers: int, batch_size: int | None, *, quick: bool) -> int:
    """Whole batches for every worker, in a number that leaves them whole in the warm-up's quarter too."""
    return world_size * max(workers, 1) * (batch_size or 1) * (4 if quick else 8)


def next_size(size: int, smallest: int, *, timed: float, warm_up: float, aim: float) -> tuple[int, bool]:
    """From a trial's seconds: `size` times a power of two, and whether it needs no further trial."""
    factor = min(2.0 ** round(math.log2(aim / timed)), _MOST_GROWTH)
    from_buffer = warm_up < timed * _BURST and timed < 2 * aim
    if from_buffer:
        factor = max(factor, 2)
    while size * factor > _MOST_SAMPLES and factor > 1:
        factor /= 2
    resized = max(int(size * factor), smallest)
    return resized, resized <= size or (factor <= 4 and not from_buffer)
