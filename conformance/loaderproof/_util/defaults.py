"""Defaults that the command shows in its help, which must not wait for the suite's imports."""

RERUNS = 4
