"""Pipes that turn open files into lines, rows and documents."""
