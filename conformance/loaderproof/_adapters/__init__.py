"""The built-in implementations. This table imports none of them, since they conflict."""

from dataclasses import dataclass, field

from loaderproof._adapters.ray_cluster import OFFLINE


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
    on_ray: bool = False
    """The harness starts a Ray cluster for it, and keeps both in a network namespace of their own."""


_HUB_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_RAY = "ray==2.61.0"

BUILT_IN = {
    "reference": BuiltIn(f"{__name__}.reference:Reference", "loaderproof"),
    "reference-dataset": BuiltIn(f"{__name__}.reference_dataset:ReferenceDataset", "loaderproof"),
    "reference-dataloader": BuiltIn(f"{__name__}.reference_dataloader:ReferenceDataLoader", "loaderproof"),
    "reference-ray": BuiltIn(
        f"{__name__}.reference_ray:ReferenceRay", "loaderproof", (_RAY,), OFFLINE, on_ray=True
    ),
    "torch": BuiltIn(f"{__name__}.torch_map:TorchMap", "torch"),
    "torch-datapipe": BuiltIn(f"{__name__}.torch_datapipe:TorchDataPipe", "torch"),
    "torchdata-dl2": BuiltIn(f"{__name__}.torchdata_dl2:TorchdataDL2", "torchdata", ("torchdata==0.9.0",)),
    "torchdata-stateful": BuiltIn(
        f"{__name__}.torchdata_stateful:TorchdataStateful", "torchdata", ("torchdata==0.11.0",)
    ),
    "torchdata-nodes": BuiltIn(f"{__name__}.torchdata_nodes:Nodes", "torchdata", ("torchdata==0.11.0",)),
    "grain": BuiltIn(f"{__name__}.grain:Grain", "grain", ("grain==0.2.19",)),
    "spdl": BuiltIn(f"{__name__}.spdl:Spdl", "spdl", ("spdl==0.8.0",)),
    "datasets": BuiltIn(
        f"{__name__}.datasets:Datasets", "datasets", ("datasets==5.2.0", "torchdata==0.11.0"), _HUB_OFFLINE
    ),
    "accelerate": BuiltIn(
        f"{__name__}.accelerate:Accelerate",
        "accelerate",
        ("accelerate==1.16.0", "torchdata==0.11.0"),
        _HUB_OFFLINE,
    ),
    "webdataset": BuiltIn(f"{__name__}.webdataset:WebDataset", "webdataset", ("webdataset==1.0.2",)),
    "litdata": BuiltIn(
        f"{__name__}.litdata:LitData",
        "litdata",
        # Its own requirements, but for torchvision, which would bring another torch.
        ("boto3", "filelock", "lightning-utilities", "obstore", "requests", "tifffile"),
        {"LITDATA_DISABLE_VERSION_CHECK": "1"},
        no_deps=("litdata==0.2.76",),
    ),
    "energon": BuiltIn(f"{__name__}.energon:Energon", "megatron-energon", ("megatron-energon==7.4.1",)),
    "zephon": BuiltIn(f"{__name__}.zephon:Zephon", "zephon", ("zephon==0.2.0",)),
    "ray-data": BuiltIn(
        f"{__name__}.ray_data:RayData", "ray", (_RAY, "fsspec", "pyarrow"), OFFLINE, on_ray=True
    ),
    "mosaic": BuiltIn(
        f"{__name__}.mosaic:Mosaic",
        "mosaicml-streaming",
        ("mosaicml-streaming==0.13.0", "torch==2.14.1", "torchvision==0.29.1"),
        _HUB_OFFLINE,
        own_torch=True,
        size="7 GB",
    ),
    "torch-xla": BuiltIn(
        f"{__name__}.torch_xla:TorchXla",
        "torch-xla",
        ("torch-xla==2.9.0", "torch==2.9.0", "numpy"),
        # On the CPU, and without asking a cloud's metadata server for a TPU.
        {"PJRT_DEVICE": "CPU", "TPU_SKIP_MDS_QUERY": "1"},
        own_torch=True,
        size="7 GB",
    ),
}


def reference_version() -> str:
    """Where the loader is also installed alone, that is the one that imports."""
    from importlib.metadata import distributions  # slow to import, and workers never need it

    names = "loaderproof-dataloader2", "loaderproof"
    return next((found.version for name in names for found in distributions(name=name)), "")
