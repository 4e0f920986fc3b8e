"""What the ranks do. Both the checking process and the ranks import these modules.

So at import they need the standard library alone: torch is imported inside the methods that use it.
"""
