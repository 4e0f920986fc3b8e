"""The published known failures stay in step with the suite, the adapters and the reproductions."""

from pathlib import Path

import pytest

from loaderproof._adapters import BUILT_IN
from loaderproof._session.known import KnownFailures

PUBLISHED = Path(__file__).parents[2] / "reports" / "published"
PEERS = [name for name in BUILT_IN if not name.startswith("reference")]
# Races that are too rare for a script.
WITHOUT_A_SCRIPT = {("ray-data", "RES-05[abandon=5]")}


def entries(peer):
    known = KnownFailures.read(PUBLISHED / "known-failures" / f"{peer}.toml")
    assert known.implementation == peer
    return known.entries


@pytest.mark.parametrize("peer", PEERS)
def test_each_known_failure_has_a_reason_and_a_reproduction(peer):
    assert entries(peer)
    for entry in entries(peer):
        assert entry.reason, entry.name
        if (peer, entry.name) in WITHOUT_A_SCRIPT:
            assert entry.flaky
        else:
            assert Path(entry.reproduction).is_file(), entry.name


def test_each_reproduction_is_linked_and_stands_alone():
    scripts = set((PUBLISHED / "reproductions").glob("*/*.py"))
    linked = {entry.reproduction for peer in PEERS for entry in entries(peer) if entry.reproduction}
    assert scripts == {Path(script).resolve() for script in linked}
    for script in scripts:
        assert script.parent.name in PEERS
        assert "loaderproof" not in script.read_text()


@pytest.mark.parametrize("peer", [name for name in PEERS if BUILT_IN[name].requires])
def test_an_installed_peer_is_pinned(peer):
    built_in = BUILT_IN[peer]
    pin = f"{built_in.distribution}=="
    assert any(each.startswith(pin) for each in built_in.requires + built_in.no_deps)
