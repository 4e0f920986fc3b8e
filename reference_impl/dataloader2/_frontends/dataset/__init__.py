"""An ordinary torch Dataset as a DataLoader2."""
