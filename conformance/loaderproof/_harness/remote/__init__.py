"""What runs in the implementation's own interpreter, with only torch, NumPy and the standard library.

A server imports torch and the adapter once. For each run it forks a supervisor, which launches the ranks.
"""
