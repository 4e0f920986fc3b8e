"""Where a loader stands, and the saved form of that."""
