"""What follows from a graph and its settings without running it."""
