"""An implementation, and the interpreter in which it runs."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Target:
    spec: str
    """What `load_adapter` is given. Empty for programs that need no adapter."""
    python: str = sys.executable
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables beyond the caller's, such as a PYTHONPATH through which `python` finds this package."""
    arguments: tuple[str, ...] = ()
    """The flags that name it on the command line, for a command to rerun; `--impl spec` if empty."""
    framework: tuple[str, ...] = ()
    """The first of these modules that is installed is imported before any rank is forked."""

    def environ(self) -> dict[str, str]:
        # The caller may itself be a rank, and a fixed hash seed would hide an order that depends on it.
        stale = {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "PYTHONHASHSEED"}
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in stale and not name.startswith("TORCHELASTIC_")
        }
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        return {**inherited, "GLOO_SOCKET_IFNAME": loopback, **self.env}
