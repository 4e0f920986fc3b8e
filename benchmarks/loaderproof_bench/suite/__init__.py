"""The benchmarks as pytest-benchmark tests, one for each row."""
