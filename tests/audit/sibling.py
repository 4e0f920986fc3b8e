"""A module that the factories' file imports from beside itself."""

SIZE = 101
