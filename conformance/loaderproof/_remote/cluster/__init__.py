"""A Ray cluster for the runs of one server, in a network that leads nowhere."""
