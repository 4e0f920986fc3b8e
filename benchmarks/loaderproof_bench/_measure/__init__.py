"""Plans the rows of a run, starts their rounds, and turns what the ranks timed into metrics."""
