"""What the loader's interpreter and its spawned workers pay for importing the benchmarks."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "allowed"),
    [("loaderproof_bench", set()), ("loaderproof_bench._remote.resume", {"numpy"})],
)
def test_only_the_standard_library_and_numpy_are_imported(module, allowed):
    script = f"import sys; before = set(sys.modules); import {module}; print(*set(sys.modules) - before)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    packages = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    assert {name for name in packages if not name.startswith(("loaderproof", "_", "cython"))} == allowed
