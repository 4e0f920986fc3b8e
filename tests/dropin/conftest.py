import contextlib
import ctypes
import gc
from pathlib import Path

import pytest

MADV_COLLAPSE = 25  # Linux 6.1


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "dropin":
            item.add_marker(pytest.mark.filterwarnings("ignore:This DataLoader will create"))


@pytest.fixture(autouse=True, scope="module")
def cheap_forks(request):
    """Most of an example's time goes into forks, which take a third as long if the heap is in huge pages."""
    if not any(item.get_closest_marker("exhaustive") for item in request.session.items):
        return
    gc.collect()
    with contextlib.suppress(OSError):
        for span, access, *_, name in map(str.split, Path("/proc/self/maps").read_text().splitlines()):
            start, end = (int(each, 16) for each in span.split("-"))
            if access == "rw-p" and name in ("0", "[heap]"):  # a mapping of no file ends with its inode, 0
                ctypes.CDLL(None).madvise(ctypes.c_size_t(start), ctypes.c_size_t(end - start), MADV_COLLAPSE)
