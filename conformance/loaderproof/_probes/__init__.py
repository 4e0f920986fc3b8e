"""Samples and transforms that describe themselves, so that a batch tells where it has been."""
