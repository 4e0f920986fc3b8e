"""The processes in the loader's own interpreter, which need only torch, NumPy and the standard library.

A server imports torch and the adapter once. For each run it forks a supervisor, which launches the ranks.
The checking process imports `program`, `rank` and `launchers` too, so they import torch only when they run.
"""
