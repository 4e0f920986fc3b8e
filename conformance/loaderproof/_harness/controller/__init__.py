"""The checking process's side of a run. The other side is `_remote`."""
