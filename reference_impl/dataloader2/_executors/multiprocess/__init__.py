"""Running a branch of the graph in worker processes."""
