"""Replace a function of a library by one that calls it."""

import functools
from collections.abc import Callable
from typing import Any

_PATCHED = "_loaderproof_patched"


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name`, if there is one, by the decorated function, which takes the original first."""

    def replace(function: Callable[..., Any]) -> None:
        original = getattr(owner, name, None)
        if not callable(original) or getattr(original, _PATCHED, None) is original:
            return

        @functools.wraps(original)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return function(original, *args, **kwargs)

        setattr(patched, _PATCHED, patched)
        setattr(owner, name, patched)

    return replace
