"""The manual's snippets run."""

import re
from pathlib import Path

import pytest

from tests.reference.helpers import on_ranks

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("page", "world_size"), [("reference.md", 2), ("checkpointing.md", 1), ("../README.md", 1)]
)
def test_snippets_run(page, world_size):
    snippets = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert snippets

    def run(rank):
        exec("\n".join(snippets), {"__name__": "snippets"})
        return rank

    assert on_ranks(world_size, run) == list(range(world_size))
