"""TLS, logins and the ACL, on a Mosquitto of the test's own."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from fedprompt import FedPromptError
from fedprompt.broker.provisioning.folder import device_folder, provision
from fedprompt.broker.transport.embedded import free_port
from fedprompt.edge_runtime import Device, Embedder
from fedprompt.protocol.mqtt.address import Address
from fedprompt.protocol.mqtt.credentials import Holder
from fedprompt.protocol.mqtt.defaults import LOOPBACK
from fedprompt.protocol.mqtt.link import Link
from tests.support.brokers import Capture, Mosquitto, installed, is_listening
from tests.support.fleet import TOPICS, aggregator
from tests.support.waiting import PATIENCE_S, wait_until

ODD = "yard/+ #é"


class Secured:
    def __init__(self, folder):
        self.out, self.broker = folder / "my credentials", Mosquitto(folder)
        place = {"hosts": [LOOPBACK], "listen": LOOPBACK, "port": self.broker.address.port}
        self.url = provision(self.out, add=["door", ODD], **place).url
        self.broker.use(self.out / "broker" / "mosquitto.conf")

    def address(self, device, folder=None, url=None):
        own = self.out / "aggregator" if device is None else device_folder(self.out, device)
        return opened(url or self.url, folder or own, device)


def opened(url, folder, device="door"):
    return Address.parse(url).opened_by(Holder(fleet="default", device=device), folder)


@pytest.fixture
def secured(tmp_path):
    fleet = Secured(tmp_path)
    with fleet.broker:
        yield fleet


def say(client, *topics):
    """Publish, and wait until the broker has dealt with all of it."""
    for topic in topics:
        client.link.publish(topic, b"hello")
    wait_until(lambda: not client.link.backlog)


def heard(client, last):
    wait_until(lambda: client.on(last))
    return [message.topic for message in client.messages]


def refusal(address, caplog):
    with Link(address, ["#"]) as link:
        wait_until(lambda: "Retrying" in caplog.text)
        assert not link.connected
    return caplog.text


def test_a_provisioned_fleet_runs_a_round(secured, bundle, sites, tmp_path):
    with aggregator(bundle, tmp_path / "state", secured.address(None), rounds=1):
        embedder, folder = Embedder(bundle), device_folder(secured.out, ODD)
        own = {"id": ODD, "credentials": folder, "data": sites["c"], "tuning": {"steps": 1}}
        own["check"] = False
        with Device(embedder, mqtt=secured.url, state=tmp_path / "device", **own) as device:
            assert device.wait(PATIENCE_S)
    assert embedder.round == 1


@pytest.mark.parametrize("program", installed("mosquitto"))
def test_each_installed_mosquitto_takes_the_configuration_without_a_warning(program):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o711)  # started by root, Mosquitto changes to its own account
        out, port = Path(folder, "out"), free_port()
        url = provision(out, hosts=[LOOPBACK], listen=LOOPBACK, port=port, add=["door"]).url
        command = [program, "-c", out / "broker" / "mosquitto.conf"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as broker:
            try:
                wait_until(lambda: is_listening(LOOPBACK, port) or broker.poll() is not None)
                with Capture(opened(url, out / "device-door")):
                    pass
            finally:
                broker.terminate()
            said = broker.stderr.read().lower()
    assert " running" in said
    assert "warning" not in said
    assert "deprecated" not in said


def test_a_device_writes_only_its_own_topics_and_reads_no_other_device(secured):
    with (
        Capture(secured.address(None)) as hub,
        Capture(secured.address("door")) as door,
        Capture(secured.address(ODD)) as yard,
    ):
        others = [TOPICS.update(ODD), TOPICS.status(ODD), *TOPICS.read_by(ODD), "elsewhere"]
        say(door, *others, TOPICS.update("door"))
        say(hub, TOPICS.directive("door"), TOPICS.directive(ODD), TOPICS.hello)
        assert heard(hub, TOPICS.update("door")) == [TOPICS.update("door")]
        assert heard(door, TOPICS.hello) == [TOPICS.directive("door"), TOPICS.hello]
        assert heard(yard, TOPICS.hello) == [TOPICS.directive(ODD), TOPICS.hello]


def test_renewing_a_device_shuts_out_its_old_key_and_leaves_the_others(secured):
    old, others = secured.address("door"), secured.address(ODD)
    provision(secured.out, revoke=["door"], add=["door"])
    secured.broker.stop()
    secured.broker.start()
    with (
        Capture(secured.address(None)) as hub,
        Capture(old) as before,
        Capture(others) as yard,
        Capture(secured.address("door")) as renewed,
    ):
        say(before, TOPICS.update("door"))
        say(yard, TOPICS.status(ODD))
        say(renewed, TOPICS.status("door"))
        assert heard(hub, TOPICS.status("door")) == [TOPICS.status(ODD), TOPICS.status("door")]


@pytest.mark.parametrize("fault", ["another authority", "the system's roots", "another name"])
def test_a_broker_that_cannot_be_verified_is_not_used(secured, tmp_path, caplog, fault):
    provision(tmp_path / "other", hosts=[LOOPBACK], add=["door"])
    address = {
        "another authority": secured.address("door", tmp_path / "other" / "device-door"),
        "the system's roots": opened(secured.url, None),
        "another name": secured.address("door", url=secured.url.replace(LOOPBACK, "localhost")),
    }[fault]
    assert "is not trusted" in refusal(address, caplog)


@pytest.mark.parametrize("fault", ["no certificate", "another authority's", "no TLS"])
def test_the_broker_admits_only_its_own_certificates(secured, tmp_path, caplog, fault):
    provision(tmp_path / "other", hosts=[LOOPBACK], add=["door"])
    folder = tmp_path / "other" / "device-door"
    shutil.copy(secured.out / "aggregator" / "ca.crt", folder)
    if fault == "no certificate":
        for name in ("client.crt", "client.key"):
            (folder / name).unlink()
    address = secured.broker.address if fault == "no TLS" else opened(secured.url, folder)
    assert "--credentials" in refusal(address, caplog)


def test_a_password_comes_from_a_file_or_the_environment_and_is_never_logged(
    tmp_path, caplog, monkeypatch
):
    users, secret = tmp_path / "users", "pa ss:wörd"
    broker = Mosquitto(tmp_path, anonymous=False, more=f"password_file {users}")
    subprocess.run(["mosquitto_passwd", "-c", "-b", users, "door", secret], check=True)
    url = broker.url.replace("://", "://door@")
    (tmp_path / "password").write_bytes(f"\ufeff{secret}\r\n\r\n".encode())
    with broker:
        with Capture(opened(url, tmp_path)):
            monkeypatch.setenv("FEDPROMPT_PASSWORD", secret)
        with Capture(address := opened(url, None)):
            monkeypatch.setenv("FEDPROMPT_PASSWORD", f"{secret}?")
        assert "Not authorized" in refusal(opened(url, None), caplog)
    assert secret not in caplog.text + repr(address)


@pytest.mark.parametrize(
    ("change", "url", "device", "message"),
    [
        ({}, "mqtts://hub", "yard", "is for --id 'door'"),
        ({}, "mqtts://hub", None, "this is the aggregator"),
        ({}, "mqtt://hub", "door", "Begin it with mqtts://"),
        ({"client.key": None}, "mqtts://hub", "door", "only one of"),
        ({"client.key": "cut"}, "mqtts://hub", "door", "matching pair"),
        ({"ca.crt": "cut"}, "mqtts://hub", "door", "PEM form"),
        ({"password": "x"}, "mqtts://hub", "door", "needs a user name"),
        ({"password": "a\nb"}, "mqtts://door@hub", "door", "has 2 lines"),
    ],
)
def test_mistakes_in_credentials_are_named_before_connecting(
    tmp_path, change, url, device, message
):
    provision(tmp_path / "out", hosts=["hub"], add=["door"])
    folder = tmp_path / "out" / "device-door"
    for name, content in change.items():
        (folder / name).write_text(content) if content else (folder / name).unlink()
    with pytest.raises(FedPromptError, match=message):
        opened(url, folder, device)


def test_a_revocation_that_failed_can_be_repeated(tmp_path):
    out = tmp_path / "out"
    provision(out, hosts=["hub"], add=["door"])
    (out / "authority").rename(tmp_path / "safe")
    shutil.rmtree(out / "aggregator")
    with pytest.raises(FedPromptError, match="authority is missing"):
        provision(out, revoke=["door"])
    (tmp_path / "safe").rename(out / "authority")
    provision(out, revoke=["door"])
    assert "door" not in (out / "broker" / "acl").read_text()


def test_a_lost_key_is_made_again_and_the_aggregators_can_be_replaced(tmp_path):
    out = tmp_path / "out"
    first = provision(out, hosts=["hbu"], add=["door"])
    (out / "device-door" / "client.key").unlink()
    second = provision(out, hosts=["hub"], renew_aggregator=True)
    assert opened(second.url, out / "device-door").host == "hub"
    acl = (out / "broker" / "acl").read_text()
    assert first.aggregator not in acl
    assert json.loads((out / "aggregator" / "holder.json").read_text())["certificate"] in acl


def test_provision_keeps_keys_private_and_as_they_were(command):
    assert "mqtts://hub:8883 --id door" in command("fedprompt provision --host Hub --device door")
    key = Path("credentials/device-door/client.key").read_bytes()
    found = json.loads(command("fedprompt provision --json --host ::1 --device .."))
    assert list(found["devices"]) == ["door", ".."]
    assert Path(found["devices"]["door"], "client.key").read_bytes() == key
    keys = list(Path("credentials").glob("*/*.key"))
    assert len(keys) == 5
    assert not any(path.stat().st_mode & 0o077 for key in keys for path in (key, key.parent))
    command("fedprompt provision --revoke door")
    assert "door" not in Path("credentials/broker/acl").read_text()
    assert not Path("credentials/device-door").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out new", "Give --host"),
        ("--host hub:8883", "without a port"),
        ("--host hub,10.0.0.2", "Give one name"),
        ("--host 0.0.0.0", "Give one name"),
        ("--host 10.0.0.256", "Give one name"),
        ("--out bundle --host hub", "holds other files"),
        ("--revoke dor", "Did you mean 'door'"),
        ("--device Door", "letter case"),
        ("--fleet north", "of the fleet 'default'"),
    ],
)
def test_mistakes_in_provisioning_change_nothing(command, arguments, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    command("fedprompt provision --host hub --device door")
    before = files()
    assert message in command(f"fedprompt provision {arguments}", status=1)
    assert files() == before
