"""A verdict on a user's own loader and data, with no adapter; docs/audit.md is its manual."""
