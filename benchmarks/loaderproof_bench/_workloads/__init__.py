"""What the loaders are timed on. Spawned workers import this package, so it imports nothing itself."""
