"""How far a worker may run ahead of the consumer."""

from __future__ import annotations

MIN_ITEMS = 10
MAX_ITEMS = 2048
_SECONDS = 0.008
_MAX_BYTES = 32 << 20
# Items travel in chunks of a quarter of the window, so that credit comes back before it runs out.
_CHUNKS = 4


class Window:
    """Ten items or 8 ms of work, whichever is more, unless the user gave a count; and at most 32 MB."""

    def __init__(self, count: int | None) -> None:
        self._count = count
        self._seconds_per_item = _SECONDS
        self._bytes_per_item = 0
        self.delivered = self.delivered_bytes = 0

    def observe(self, items: int, seconds: float, shared_bytes: int) -> None:
        if items:
            # The first chunks fall quickly to the true cost; after that, one odd chunk counts for half.
            self._seconds_per_item = min(_SECONDS, (self._seconds_per_item + seconds / items) / 2)
            self._bytes_per_item = shared_bytes // items

    def room(self, made: int, made_bytes: int) -> int:
        """How many items the next chunk may have."""
        ahead = made - self.delivered
        size = self._count or min(MAX_ITEMS, max(MIN_ITEMS, int(_SECONDS / self._seconds_per_item)))
        room = min(size - ahead, max(1, size // _CHUNKS)) if made else 1
        if self._bytes_per_item:
            fit = (_MAX_BYTES - (made_bytes - self.delivered_bytes)) // self._bytes_per_item
            room = min(room, max(fit, 2 - ahead), max(1, _MAX_BYTES // _CHUNKS // self._bytes_per_item))
        return max(0, room)
