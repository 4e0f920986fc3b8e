"""The built-in implementations. This table imports none of them, since they conflict."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class BuiltIn:
    adapter: str
    distribution: str
    """The distribution whose version is the implementation's."""
    requires: tuple[str, ...] = ()
    """What `--install` puts into the implementation's own environment."""
    env: dict[str, str] = field(default_factory=dict)


BUILT_IN = {
    "reference": BuiltIn(f"{__name__}.reference:Reference", "loaderproof"),
    "torch": BuiltIn(f"{__name__}.torch_map:TorchMap", "torch"),
    "torch-datapipe": BuiltIn(f"{__name__}.torch_datapipe:TorchDataPipe", "torch"),
    "torchdata-dl2": BuiltIn(f"{__name__}.torchdata_dl2:TorchdataDL2", "torchdata", ("torchdata==0.9.0",)),
}
