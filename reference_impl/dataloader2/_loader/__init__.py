"""DataLoader2 and its iterator."""
