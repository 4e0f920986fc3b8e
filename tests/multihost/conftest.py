import pytest

from tests.multihost.hosts import Network, why_no_hosts


@pytest.fixture
def network():
    if reason := why_no_hosts():
        pytest.skip(reason)
    with Network() as network:
        yield network
        processes = network.processes()
        for host in network.hosts:
            if host.log.exists():
                print(f"--- {host.name}\n{host.log.read_text()[-6000:]}")
    assert [process for process in processes if process.is_running()] == []
    assert not network.root.exists()
