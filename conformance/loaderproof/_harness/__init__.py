"""Runs ranks in the loader's interpreter (`remote`), from the checking process (`controller`)."""
