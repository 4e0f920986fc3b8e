"""Starts runs in the loader's interpreter and watches them. It imports no implementation, nor torch."""
