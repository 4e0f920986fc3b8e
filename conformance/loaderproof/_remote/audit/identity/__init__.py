"""Which samples a batch holds, whatever its shape."""
