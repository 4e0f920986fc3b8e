"""Running a graph for one epoch: in the main process, in a worker or in a dispatcher."""
