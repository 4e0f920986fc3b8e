"""The pipes that the loader itself relies on."""
