"""Implementations conflict, so each may have an interpreter of its own. `resolve_target` finds it."""

from loaderproof._harness.environments.naming import validate_name
from loaderproof._harness.environments.targets import Availability, availability, resolve_target

__all__ = ["Availability", "availability", "resolve_target", "validate_name"]
