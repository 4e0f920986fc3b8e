"""An exception on its way to another process, whatever its constructor takes and its attributes hold."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from dataclasses import dataclass
from typing import Any


class _Text(str):
    """Prints as it is where a KeyError would quote it."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Failure:
    report: str
    whole: bytes | None
    classes: list[bytes | None]  # the exception's class, then its bases
    args: bytes | None
    attributes: dict[str, bytes | None]

    @classmethod
    def of(cls, error: BaseException, where: str) -> Failure:
        trace = "".join(traceback.format_exception(error))
        heading = "" if trace.startswith("Traceback") else "Traceback:\n"
        return cls(
            report=f"Caught {type(error).__name__} in {where}.\nOriginal {heading}{trace}".rstrip(),
            whole=_dumps(error),
            classes=[_dumps(base) for base in type(error).__mro__ if base not in Exception.__mro__],
            args=_dumps(error.args),
            attributes={name: _dumps(value) for name, value in vars(error).items() if name != "__notes__"},
        )

    def exception(self) -> Exception:
        """The original's type, arguments and attributes, as far as they travel, with the report."""
        error = self._rebuilt()
        vars(error).pop("__notes__", None)  # the report has them
        args = error.args
        with contextlib.suppress(Exception):
            if not args or (len(args) == 1 and isinstance(args[0], str)):
                error.args = (_Text(self.report) if isinstance(error, KeyError) else self.report,)
                if self.report in str(error):
                    return error
        error.args = args
        vars(error)["__notes__"] = [self.report]
        return error

    def _rebuilt(self) -> Exception:
        args = _loads(self.args) or ()
        whole = _loads(self.whole)
        # Unpickling calls the constructor with `args`, which fails or garbles them if it takes others.
        if isinstance(whole, Exception) and _dumps(whole.args) == _dumps(args):
            return whole
        for kind in map(_loads, self.classes):
            with contextlib.suppress(Exception):
                error = kind.__new__(kind, *args)
                error.args = args
                vars(error).update({name: _loads(value) for name, value in self.attributes.items()})
                if isinstance(error, Exception):
                    return error
        return RuntimeError()


def _dumps(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


def _loads(data: bytes | None) -> Any:
    try:
        return None if data is None else pickle.loads(data)
    except Exception:
        return None
