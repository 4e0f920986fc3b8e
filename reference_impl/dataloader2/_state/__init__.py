"""The loader's position, and its stored form."""
