"""Read back the records of what a loader delivered."""
