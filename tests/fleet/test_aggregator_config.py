"""`fedprompt serve --config`, and the settings behind it."""

import json
import socket
from pathlib import Path

import pytest

from fedprompt import FedPromptError
from fedprompt.broker.app import AggregatorApp
from fedprompt.broker.config import AggregatorConfig
from fedprompt.broker.limits import Limits
from fedprompt.broker.rounds.round import Rules
from fedprompt.broker.storage.store import Store
from fedprompt.broker.transport.embedded import free_port
from fedprompt.core.files import exclusive_folder
from fedprompt.formats.prompts import LATEST, Prompts
from tests.manual.pages import ROOT
from tests.manual.test_links_and_flags import COMMANDS

HUB = """# Le café
bundle = "../bundle"
fleet = "entrée"
mqtt = "mqtt://127.0.0.1:1"
"""
SERVE = "fedprompt serve --config hub/aggregator.toml"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "hub").mkdir()
    (file := tmp_path / "hub" / "aggregator.toml").write_text(HUB, "utf-8")
    return file


@pytest.fixture
def parsed(command, path, monkeypatch):
    """Gives the config that the command makes of a file and flags."""

    def of(text, flags=""):
        configs = []
        monkeypatch.setattr("fedprompt.broker.app.AggregatorApp", configs.append)
        path.write_text(text, "utf-8")
        command(f"{SERVE} --check {flags}")
        return configs[0]

    return of


def test_a_file_runs_a_round(bundle, path, mosquitto, join, programs):
    settings = f'mqtt = "{mosquitto.url}"\nbundle = "{bundle.folder}"\nmin-clients = 2\n'
    path.write_text(f'{settings}json-logs = true\n[set]\nmask = "none"')
    serve = programs.start(*SERVE.split())
    latest = path.parent / "state" / "aggregator" / LATEST
    door, yard = join("door", "yard")
    start = Prompts.load(latest, bundle)
    door.send(start, 1.0, samples=30)
    yard.send(start, 5.0, samples=10)
    door.await_directive(round=1)
    result = Prompts.load(latest, bundle)
    assert (result.tensors["prompts"] == 2.0).all() and result.header.options["mask"] == "none"
    serve.process.terminate()
    assert all(json.loads(line)["level"] for line in serve.finish(143).splitlines())


def test_every_flag_is_a_key_with_the_flags_default():
    options = COMMANDS["fedprompt", "serve"].params
    defaults = {own.opts[0][2:].replace("-", "_"): own.default for own in options}
    assert defaults.keys() - {"config", "check"} == set(AggregatorConfig.setting_names())
    given = {key: value for key, value in defaults.items() if value not in (None, False)}
    config, plain = AggregatorConfig.load(None, given), AggregatorConfig()
    assert config.model_dump() == plain.model_dump()


def test_keys_reach_the_policy(parsed):
    rounds = "rounds = 7\nmin-clients = 4\ndeadline = 90\ndevices_per_round = 5\n"
    limits = "max-devices = 6\nmax-samples = 1_000\nmax-change = 2.5\n"
    policy = parsed(f'{rounds}{limits}Aggregation = "Trimmed"\ntrim = 0.3').policy(1)
    assert policy.rules == Rules(rounds=7, min_clients=4, deadline_s=90, sample=5)
    assert policy.limits == Limits(max_devices=6, max_samples=1000, max_change=2.5)
    assert (policy.averaging.aggregation, policy.averaging.trim) == ("trimmed", 0.3)
    assert parsed('aggregation = "median"').policy(1).rules == Rules(rounds=1, min_clients=3)


def test_paths_start_from_the_file_and_a_flags_from_here(parsed):
    config = parsed('mqtt = "mqtts://127.0.0.1"\ncredentials = "keys"')
    paths = config.bundle, config.state_folder, config.credentials
    assert paths == (Path("hub/bundle"), Path("hub/state/aggregator"), Path("hub/keys"))
    config = parsed('state = "s"\nbundle = "b"', "--bundle other")
    assert (config.bundle, config.state_folder) == (Path("other"), Path("hub/s"))


def test_a_flag_overrides_even_with_its_default_value(parsed):
    stored = 'deadline = 5\nrounds = 3\naggregation = "trimmed"\ntrim = 0.3\nset = {a = 1, b = 2}'
    config = parsed(stored, "--deadline 600 --aggregation mean --set b=3")
    assert (config.deadline, config.rounds, config.set) == (600, 3, {"a": 1, "b": "3"})
    assert (config.aggregation, config.trim) == ("mean", None)
    assert parsed(stored, "--aggregation trimmed").trim == 0.3


@pytest.mark.parametrize("flags", ["--mqtt", "--mqtt --port 1999"])
def test_a_bare_mqtt_flag_embeds_a_broker_whatever_the_file_says(parsed, flags):
    config = parsed('mqtt = "mqtts://127.0.0.1"\ncredentials = "keys"', flags)
    assert (config.mqtt, config.credentials) == (None, None)


def test_a_url_takes_the_place_of_the_files_embedded_broker(parsed):
    assert parsed("mqtt = true\nport = 1999").mqtt is None
    config = parsed("mqtt = true\nport = 1999", "--mqtt mqtt://127.0.0.1")
    assert (config.mqtt, config.port) == ("mqtt://127.0.0.1", None)


def test_secrets_come_from_the_environment_or_a_file(parsed, path, monkeypatch):
    monkeypatch.setenv("HUB_USER", "ana")
    (path.parent / "host").write_text("127.0.0.1\n")
    assert parsed('mqtt = "mqtts://${HUB_USER}@${file:host}"').mqtt == "mqtts://ana@127.0.0.1"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_by_notepad_reads_the_same(path, encoding):
    clean = AggregatorConfig.load(path)
    path.write_bytes(HUB.replace("\n", "\r\n").encode(encoding))
    assert AggregatorConfig.load(path) == clean


def test_check_writes_nothing_and_works_beside_a_running_aggregator(command, path, bundle):
    assert "valid" in command(f"{SERVE} --check")
    assert list(path.parent.iterdir()) == [path]
    state = path.parent / "state" / "aggregator"
    with exclusive_folder(state), socket.create_server(("127.0.0.1", 0)) as taken:
        Store(state, bundle, {})
        command(f"{SERVE} --check --status-port {taken.getsockname()[1]}")
        assert "cannot change" in command(f"{SERVE} --check --set mask=none", status=1)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("# Le café", "min-client = 2", "aggregator.toml: Unknown key"),
        ("# Le café", "min-client = 2", "Did you mean 'min_clients'?"),
        ("# Le café", "deadline = 0", "'deadline'"),
        ("# Le café", 'rounds = "many"', "'rounds'"),
        ("# Le café", "max-change = -1", "'max_change'"),
        ("# Le café", "port = 1883", "--port is for the embedded broker"),
        ("# Le café", 'status-host = "0.0.0.0"', "--allow-unauthenticated"),
        ("# Le café", 'set.masc = "none"', "'mask'"),
        ("# Le café", 'credentials = "none"', "hub/none"),
        ("# Le café", 'state = "aggregator.toml"', "is not a folder"),
        ("../bundle", "none", "hub/none"),
        ("mqtt://", "http://", "scheme"),
        ("mqtt://127.0.0.1:1", "", "not valid"),
        ("mqtt://", "mqtt://ana:hunter2@", "FEDPROMPT_PASSWORD"),
    ],
)
def test_check_finds_what_would_stop_a_run(command, path, old, new, words):
    path.write_text(HUB.replace(old, new), "utf-8")
    message = command(f"{SERVE} --check", status=1)
    assert words in message and "hunter2" not in message


@pytest.mark.parametrize("key", ["port", "status_port"])
def test_a_start_that_fails_does_not_begin_a_run(bundle, state, key):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ports = {"port": free_port(), "status_port": free_port(), key: taken.getsockname()[1]}
        app = AggregatorApp(AggregatorConfig(bundle=bundle.folder, state=state, **ports))
        with pytest.raises(FedPromptError, match="another --"), app:
            pass
    assert not (state / LATEST).exists()


@pytest.mark.parametrize("rule", ["mean", "clip", "trimmed", "median"])
def test_max_weight_is_reported_where_all_devices_weigh_alike(bundle, state, rule, caplog):
    settings = {"aggregation": rule, "set": ["max_weight=9"]}
    AggregatorApp(AggregatorConfig(bundle=bundle.folder, state=state, **settings))
    assert caplog.text.count("'max_weight' has no effect") == (rule in ("trimmed", "median"))


def test_the_systemd_example():
    config = AggregatorConfig.load(ROOT / "examples" / "systemd" / "aggregator.toml")
    unit = (ROOT / "examples" / "systemd" / "fedprompt-aggregator.service").read_text()
    assert f"StateDirectory={config.state_folder.relative_to('/var/lib')}\n" in unit
