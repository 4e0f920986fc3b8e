import pytest


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "dropin":
            item.add_marker(pytest.mark.filterwarnings("ignore:This DataLoader will create"))
