"""A verdict on a user's own loader and data, with no adapter; docs/audit.md is its manual.

Ranks and recorded jobs import `inside/` and the modules that write records, with only torch and NumPy.
"""
