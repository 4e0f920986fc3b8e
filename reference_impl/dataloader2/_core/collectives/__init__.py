"""How the data-parallel ranks talk. docs/scaling.md gives the costs."""
