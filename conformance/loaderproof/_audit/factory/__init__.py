"""The judging process's side of an audit of a factory. The ranks' side is in `inside/`."""
