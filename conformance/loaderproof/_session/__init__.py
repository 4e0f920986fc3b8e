"""From a selection of cases to results, files and an exit code. `check` and `testing.Suite` share it."""
