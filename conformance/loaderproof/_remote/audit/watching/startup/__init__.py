"""The folder that `loaderproof watch` puts on PYTHONPATH."""
