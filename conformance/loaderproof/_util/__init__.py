"""Helpers that know nothing of loaders."""
