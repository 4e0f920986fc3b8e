"""The manual's lists of pipes are true."""

import re
from pathlib import Path

from dataloader2.datapipes import iter as pipes

DOCS = Path(__file__).parents[3] / "docs"


def names_in(text):
    return set(re.findall(r"`(\w+)`", text))


def test_every_pipe_of_ours_is_listed_and_none_that_is_called_missing_exists():
    methods = pipes.IterDataPipe.functions
    ours = {name for name, method in methods.items() if method.args[0].__module__.startswith("dataloader2")}
    assert len(ours) > 40
    assert ours <= names_in((DOCS / "pipes.md").read_text())
    missing = names_in((DOCS / "migrating.md").read_text().partition("### Still missing")[2])
    assert missing
    assert not missing & {*methods, *pipes.__all__}
