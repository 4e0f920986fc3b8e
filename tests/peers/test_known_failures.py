"""The published known failures stay in step with the suite, the adapters and the reproductions."""

from pathlib import Path

import pytest

from loaderproof._adapters import BUILT_IN
from loaderproof._session.known import KnownFailures

PUBLISHED = Path(__file__).parents[2] / "reports" / "published"
PEERS = [name for name in BUILT_IN if not name.startswith("reference")]


def entries(peer):
    known = KnownFailures.read(PUBLISHED / "known-failures" / f"{peer}.toml")
    assert known.implementation == peer
    return known.entries


@pytest.mark.parametrize("peer", PEERS)
def test_each_known_failure_has_a_reason_and_a_reproduction(peer):
    assert entries(peer)
    for entry in entries(peer):
        assert entry.reason, entry.name
        assert Path(entry.reproduction).is_file(), entry.name


def test_each_reproduction_is_linked_and_stands_alone():
    scripts = set((PUBLISHED / "reproductions").glob("*/*.py"))
    assert scripts == {Path(entry.reproduction).resolve() for peer in PEERS for entry in entries(peer)}
    for script in scripts:
        assert script.parent.name in PEERS
        assert "loaderproof" not in script.read_text()


@pytest.mark.parametrize("peer", [name for name in PEERS if BUILT_IN[name].requires])
def test_an_installed_peer_is_pinned(peer):
    built_in = BUILT_IN[peer]
    pin = f"{built_in.distribution}=="
    assert any(each.startswith(pin) for each in built_in.requires + built_in.no_deps)
