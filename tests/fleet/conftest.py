import pytest

from fedprompt.edge_runtime import Device, Embedder
from tests.support.brokers import Capture
from tests.support.fleet import Puppet, aggregator


@pytest.fixture
def capture(mosquitto):
    with Capture(mosquitto.address) as listening:
        yield listening


@pytest.fixture
def state(tmp_path):
    """Where the commands look by default."""
    return tmp_path / "state" / "aggregator"


@pytest.fixture
def serve(bundle, state, mosquitto):
    return lambda **rules: aggregator(bundle, state, mosquitto.address, **rules)


@pytest.fixture
def join(bundle, capture):
    def joined(*names):
        puppets = [Puppet(capture, bundle, name) for name in names]
        for puppet in puppets:
            puppet.join()
        for puppet in puppets:
            puppet.await_directive(action="tune")
        return puppets

    return joined


@pytest.fixture
def embedder(bundle):
    return Embedder(bundle)


@pytest.fixture
def device(embedder, mosquitto, tmp_path, sites):
    def make(embedder=embedder, **changes):
        options = {"id": "door/1", "state": tmp_path / "device", "data": sites["c"]}
        options |= {"mqtt": mosquitto.url, "tuning": {"steps": 2}, "check": False}
        return Device(embedder, **(options | changes))

    return make
