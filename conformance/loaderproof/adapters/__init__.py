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
    """Variables for every process in which it runs."""
    no_deps: tuple[str, ...] = ()
    """Installed after `requires`, without what they depend on."""
    own_torch: bool = False
    """Borrow nothing from this interpreter. `requires` must then bring torch and NumPy."""
    size: str = ""
    """Of a large environment, as in "7 GB", which `--install` announces before it starts."""


BUILT_IN = {
    "reference": BuiltIn(f"{__name__}.reference:Reference", "loaderproof"),
    "torch": BuiltIn(f"{__name__}.torch_map:TorchMap", "torch"),
    "torch-datapipe": BuiltIn(f"{__name__}.torch_datapipe:TorchDataPipe", "torch"),
    "torchdata-dl2": BuiltIn(f"{__name__}.torchdata_dl2:TorchdataDL2", "torchdata", ("torchdata==0.9.0",)),
}
