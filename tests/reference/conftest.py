import warnings

import pytest


@pytest.fixture(autouse=True)
def _allow_lambdas():
    """torch warns of every lambda in a graph, though this loader can send them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Lambda|Local) function is not supported")
        yield
