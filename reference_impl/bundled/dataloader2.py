"""Makes `import dataloader2` find the copy that the loaderproof wheel keeps in `loaderproof_bundled/`.

Only `loaderproof-dataloader2` owns the folder `dataloader2/`, so that removing one distribution never
deletes the other's files. Python prefers that folder to this file. `loaderproof_bundled.pth` shows the
copy to type checkers; this file also works where nothing reads a `.pth`, as after `pip install --target`.
"""


def _become_the_package() -> None:
    import os
    import sys
    from importlib.machinery import PathFinder

    bundled = os.path.join(os.path.dirname(__file__), "loaderproof_bundled")
    # On the path, an editable install of the loader lies between this file and the copy.
    folders = sys.path if bundled in sys.path else [bundled]
    specs = (PathFinder.find_spec(__name__, [folder]) for folder in folders)
    spec = next(spec for spec in specs if spec and spec.loader and spec.submodule_search_locations)
    # In place: other threads wait for this module object until its import ends.
    globals().update(__path__=spec.submodule_search_locations, __file__=spec.origin, __package__=__name__)
    spec.loader.exec_module(sys.modules[__name__])
    globals().update(__spec__=spec, __loader__=spec.loader)


_become_the_package()
