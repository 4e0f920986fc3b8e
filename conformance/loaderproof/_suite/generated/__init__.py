"""The cases of `check --explore`: random setups, checked by the tests of the fixed cases."""
