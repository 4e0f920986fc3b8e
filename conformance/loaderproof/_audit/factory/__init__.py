"""The runs that an audit makes of a factory. The ranks' side is in `_remote/audit`."""
