"""RES-05 must not take the fragments of glibc's heap for a leak, so its samples stay off that heap."""

import platform
import subprocess
import sys

import pytest

# Freeing a large block makes glibc serve smaller ones from the heap from then on.
SCRIPT = """
import ctypes, sys
from loaderproof._scenarios.resources import _keep_samples_off_the_heap

libc = ctypes.CDLL(None)
libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
if sys.argv[1] == "True":
    _keep_samples_off_the_heap()
libc.free(ctypes.c_void_p(libc.malloc(4 << 20)))
samples = [libc.malloc(512 << 10) for _ in range(20)]
print(samples[-1] > libc.sbrk(0))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has this heap")
@pytest.mark.parametrize("kept_off", [True, False])
def test_a_sample_is_mapped_apart(kept_off):
    command = [sys.executable, "-c", SCRIPT, str(kept_off)]
    assert subprocess.check_output(command, text=True, timeout=120) == f"{kept_off}\n"
