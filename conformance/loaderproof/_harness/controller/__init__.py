"""The judging process's side of a run. It imports no implementation, nor torch."""
