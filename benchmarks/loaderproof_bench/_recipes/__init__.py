"""How each built-in library reads the files of `text` and `shards`."""

from collections.abc import Mapping, Sequence
from importlib import import_module

from loaderproof import Adapter
from loaderproof_bench._workloads.files import Recipe

Recipes = Mapping[str, Sequence[Recipe]]

_BUILT_IN = {
    "reference": "reference:RECIPES",
    "reference-dataloader": "reference:DROP_IN_RECIPES",
    "torch": "torch_streams:RECIPES",
    "webdataset": "webdataset:RECIPES",
    "datasets": "datasets:RECIPES",
}


def recipes_of(adapter: Adapter) -> Recipes:
    """By the adapter's name, since a subclass of another library's adapter must not inherit its recipes."""
    recipes: Recipes = getattr(adapter, "recipes", {})
    if not recipes and adapter.name in _BUILT_IN:
        module, _, name = _BUILT_IN[adapter.name].partition(":")
        recipes = getattr(import_module(f"{__name__}.{module}"), name)
    return recipes
