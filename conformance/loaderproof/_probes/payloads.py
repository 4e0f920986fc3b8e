"""Payloads that a transport may mangle, and a description by which to compare them."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, NamedTuple

from loaderproof._probes.samples import Stamp


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclass
class Box:
    content: Any


@dataclass(frozen=True, kw_only=True)
class WithPayload(Stamp):
    kind: str

    def __call__(self, sample: Any) -> dict[str, Any]:
        stamped = super().__call__(sample)
        return stamped | {"payload": make_payload(self.kind, stamped["id"])}


@dataclass(frozen=True, kw_only=True)
class WithFilling(Stamp):
    """Adds a tensor and an array that are filled with the sample's id."""

    elements: int

    def __call__(self, sample: Any) -> dict[str, Any]:
        import numpy as np
        import torch

        stamped = super().__call__(sample)
        tensor, array = torch.full((self.elements,), stamped["id"]), np.full(self.elements, stamped["id"])
        return stamped | {"tensor": tensor, "array": array}


def make_payload(kind: str, n: int) -> Any:
    import numpy as np
    import torch

    tensor = torch.arange(n, n + 6000, dtype=torch.float32).reshape(20, 300)
    array = np.arange(n, n + 6000).reshape(20, 300)
    if kind == "nested":
        scalars = [None, True, n, 2**70 + n, n / 3, "naïve 数", bytes([n % 256, 0])]
        return {"scalars": scalars, 1: (Pair(tensor, [array, {"deep": (n,)}]), Box(tensor[0]))}
    if kind == "empty":
        sizeless = [torch.empty(0), torch.empty(3, 0, dtype=torch.int16), np.empty((0, 4), np.uint8)]
        return [*sizeless, torch.tensor(n), np.array(n), [], (), {}, "", b""]
    if kind == "strided":
        tensors = [tensor.T, tensor[::2, 1::3], tensor[5:], tensor[0].expand(4, 300), tensor.diagonal()]
        return [*tensors, array.T, array[::-1, ::7], array[5:], np.asfortranarray(array)]
    if kind == "dtypes":
        of_torch = (torch.bool, torch.uint8, torch.int32, torch.half, torch.bfloat16, torch.complex64)
        of_numpy = ("?", "u2", ">i4", "f2", "c16", "U5", "M8[s]")
        return [*(tensor.to(each) for each in of_torch), *(array.astype(each) for each in of_numpy)]
    # Sizes vary, so that a recycled buffer is sometimes too small and sometimes too large.
    elements = (1 + n * 3 % 4) * 2**18 + n
    return [torch.arange(n, n + elements), np.arange(elements, dtype=np.float32), bytes([n % 256]) * elements]


def describe_payload(value: Any, path: str = "payload") -> Iterator[tuple[str, str]]:
    """Each part's path and what it is. Strides and array subclasses are the transport's business."""
    import numpy as np
    import torch

    if isinstance(value, torch.Tensor):
        flat = torch.empty(value.numel(), dtype=value.dtype).copy_(value.reshape(-1))
        raw = flat.view(torch.uint8).numpy().tobytes()
        yield path, f"a {value.dtype} tensor of shape {tuple(value.shape)} and hash {_digest(raw)}"
    elif isinstance(value, np.ndarray):
        # NumPy's own pickle may turn an array to the machine's byte order, with the same values.
        native = value.astype(value.dtype.newbyteorder("="))
        yield path, f"a {native.dtype} array of shape {value.shape} and hash {_digest(native.tobytes())}"
    elif isinstance(value, bytes):
        yield path, f"{len(value)} bytes of hash {_digest(value)}"
    elif (parts := _parts(value)) is not None:
        yield path, f"a {type(value).__name__} of {len(parts)}"
        for key, part in parts.items():
            yield from describe_payload(part, f"{path}[{key!r}]")
    else:
        yield path, f"the {type(value).__name__} {value!r}"


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in fields(value)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else None


def _digest(raw: bytes) -> str:
    return hashlib.sha256(raw).hexdigest()[:8]
