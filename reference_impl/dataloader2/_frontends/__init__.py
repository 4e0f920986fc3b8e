"""Other ways to build a loader."""
