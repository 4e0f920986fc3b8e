"""PARITY and API. Each `test_X` module checks what the programs in `X` record, by the names that they use.

The programs run in the loader's interpreter, so a test names its program and does not import it.
"""
