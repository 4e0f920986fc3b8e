"""torch's DataLoader, bit for bit, on this package's workers and with a state."""
