"""A conformance suite for data loaders.

Every spawned worker imports this module, so it imports the standard library alone.
"""

from loaderproof.adapter import Adapter, Promises, Reader, Setup, Unsupported
from loaderproof.loading import load_adapter

__all__ = ["Adapter", "Promises", "Reader", "Setup", "Unsupported", "load_adapter"]
