"""One process's part of an epoch."""
