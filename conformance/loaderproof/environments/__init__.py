"""Implementations conflict, so each may have an interpreter of its own. `resolve_target` finds it."""

from loaderproof.environments.naming import validate_name
from loaderproof.environments.targets import Availability, availability, resolve_target

__all__ = ["Availability", "availability", "resolve_target", "validate_name"]
