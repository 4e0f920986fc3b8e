"""Pipes that list, open and unpack files."""
