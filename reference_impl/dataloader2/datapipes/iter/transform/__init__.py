"""Pipes that map, batch, combine, split and keep items."""
