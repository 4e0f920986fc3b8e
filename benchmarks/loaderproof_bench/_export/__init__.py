"""Hands the measured rows on: to pytest-benchmark, as one test for each, and to the terminal."""
