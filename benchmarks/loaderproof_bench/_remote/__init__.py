"""What runs in the implementation's own interpreter, with only torch, NumPy and the standard library."""
