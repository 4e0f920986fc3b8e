"""How items and errors travel from a worker to the main process."""
