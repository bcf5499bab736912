"""Signing in to a server on loopback that has the real guard and real TLS."""

import ssl
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from argon2 import PasswordHasher
from starlette.responses import JSONResponse
from starlette.routing import Route, Router

from fedprompt import FedPromptError
from fedprompt.broker.provisioning import certificates
from fedprompt.core.workers import Supervisor
from fedprompt.web import operators as operators_module
from fedprompt.web import server, sessions
from fedprompt.web.guard import Guard, caller_of
from fedprompt.web.operators import Operators
from fedprompt.web.server import Endpoint
from tests.support.silent_clients import count_closed, silent_clients
from tests.support.waiting import wait_until

TOKEN = "0123456789abcdef"
PASSWORD = "crème brûlée at noon"
METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]


@pytest.fixture
def operators(tmp_path, monkeypatch):
    monkeypatch.setattr(operators_module, "_hasher", lambda: PasswordHasher(1, 8, 1))  # quicker
    operators = Operators(tmp_path / "state")
    operators.add("Ana", PASSWORD, "admin")
    operators.add("vic", PASSWORD, "viewer")
    return operators


@pytest.fixture
def tls(tmp_path):
    authority = certificates.new_authority("test")
    pair = certificates.for_console(authority, ["127.0.0.1"])
    (tmp_path / "a.crt").write_bytes(pair.certificate_pem)
    (tmp_path / "a.key").write_bytes(pair.key_pem)
    trust = ssl.create_default_context(cadata=authority.certificate_pem.decode())
    return {"certificate": tmp_path / "a.crt", "key": tmp_path / "a.key"}, trust


@pytest.fixture
def serve(operators, tls):
    @contextmanager
    def serving(token=None):
        files, trust = tls
        endpoint = Endpoint.parse("0", None, operators=Operators(operators.path.parent), **files)
        who = Route("/{path:path}", lambda own: JSONResponse(caller_of(own.scope)), methods=METHODS)
        app = Guard(
            Router([who]),
            token,
            lambda path: path == "/",
            operators=endpoint.operators,
            only_reading=["/v1/search"],
        )
        with (
            endpoint.serving(app, Supervisor()) as url,
            httpx.Client(base_url=url, verify=trust, trust_env=False) as client,
        ):
            yield client

    with ExitStack() as stack:
        yield lambda token=None: stack.enter_context(serving(token))


@pytest.fixture
def advance(monkeypatch):
    """Moves the sessions' clock on. Ask for it before the server starts."""
    passed = []
    monkeypatch.setattr(sessions, "_now", lambda: time.monotonic() + sum(passed))
    return passed.append


def attempt(client, name, password=PASSWORD, address="127.0.0.1"):
    """A proxy on loopback may say whom it speaks for."""
    login = {"name": name, "password": password}
    return client.post("/v1/session", json=login, headers={"X-Forwarded-For": address})


def session(client, name):
    return {"Authorization": f"Bearer {attempt(client, name).json()['token']}"}


def test_an_operator_signs_in_over_tls_is_named_and_signs_out(serve):
    client = serve()
    assert client.base_url.scheme == "https"
    assert client.get("/").status_code == 200
    assert client.get("/v1/people").json()["sign_in"] == ["password"]
    ana = session(client, " ANA")
    assert client.get("/v1/session", headers=ana).json() == {"name": "ana", "role": "admin"}
    assert client.delete("/v1/people/1", headers=ana).json() == "ana at 127.0.0.1"
    assert client.delete("/v1/session", headers=ana).status_code == 204
    assert client.get("/v1/people", headers=ana).status_code == 401


def test_a_viewer_can_change_nothing(serve):
    client = serve()
    vic = session(client, "vic")

    def allowed(path):
        return [own for own in METHODS if client.request(own, path, headers=vic).is_success]

    assert allowed("/v1/people/1") == allowed("/") == ["GET"]
    assert allowed("/v1/search") == ["GET", "POST"]


def test_a_programs_token_works_even_while_the_operators_file_is_damaged(serve, operators):
    client, program = serve(TOKEN), {"Authorization": f"Bearer {TOKEN}"}
    ana = session(client, "ana")
    assert client.get("/v1/people").json()["sign_in"] == ["password", "token"]
    operators.path.write_text("{")
    assert client.delete("/v1/people/1", headers=program).json() == "127.0.0.1"
    assert client.get("/v1/people", headers=ana).status_code == 503
    assert attempt(client, "ana").status_code == 503


@pytest.mark.parametrize("end", ["removal", "a new password", "time", "a lost file"])
def test_a_session_ends(advance, serve, operators, end):
    client = serve()
    ana = session(client, "ana")
    {
        "removal": lambda: [operators.remove(name) for name in ("ana", "vic")],
        "a new password": lambda: operators.add("ana", PASSWORD[::-1], "admin"),
        "time": lambda: advance(sessions.SESSION_S + 1),
        "a lost file": operators.path.unlink,
    }[end]()
    assert client.get("/v1/people", headers=ana).status_code == 401
    assert client.get("/v1/people").status_code == 401


def test_wrong_passwords_are_limited_for_each_address_and_each_name(advance, serve, caplog):
    client = serve()
    wrong = [attempt(client, name, "a wrong password") for name in ["ana", "nobody"] * 3]
    assert [answer.status_code for answer in wrong] == [401] * 5 + [429]
    assert wrong[0].json() == wrong[1].json()
    assert attempt(client, "ana").status_code == 429
    assert attempt(client, "ana", address="192.0.2.1").status_code == 200
    advance(int(wrong[-1].headers["Retry-After"]))
    assert attempt(client, "ana").status_code == 200

    spread = [attempt(client, "vic", "wrong", f"192.0.2.{n}").status_code for n in range(21)]
    assert spread == [401] * 20 + [429]
    assert "wrong" not in caplog.text and "nobody" not in caplog.text


def test_a_malformed_sign_in_is_refused(serve):
    client, as_json = serve(), {"Content-Type": "application/json"}
    for body in (b"", b"[]", b'{"name": "", "password": ""}', b'{"name": "\\ud800"}', b" " * 5000):
        assert client.post("/v1/session", content=body, headers=as_json).status_code == 422
    as_a_form = f'{{"name": "ana", "password": "{PASSWORD}"}}'
    assert client.post("/v1/session", content=as_a_form).status_code == 422


def test_clients_that_never_finish_a_handshake_lock_nobody_out(serve, monkeypatch, caplog):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 8)
    client = serve()
    with pytest.raises(httpx.TransportError):
        client.get(client.base_url.copy_with(scheme="http"))
    with silent_clients(str(client.base_url), 20) as silent:
        wait_until(lambda: count_closed(silent) >= 12)
        assert attempt(client, "ana").status_code == 200
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_beyond_loopback_a_server_needs_a_login_and_a_whole_certificate(operators, tls, tmp_path):
    files, _ = tls
    assert Endpoint.parse("0.0.0.0:8000", None, operators=operators, **files).tls
    for given, message in (
        (files | {"operators": Operators(tmp_path)}, "fedprompt operators add"),
        ({"operators": operators}, "--tls-cert and --tls-key"),
        ({"operators": operators, "key": files["key"]}, "Add the other"),
        (files | {"operators": operators, "key": files["certificate"]}, "matching pair"),
    ):
        with pytest.raises(FedPromptError, match=message):
            Endpoint.parse("0.0.0.0:8000", None, **given)


def test_only_a_private_hash_of_a_sound_password_is_stored(tmp_path):
    operators = Operators(tmp_path / "state")
    for weak in ("short", "a" * 20, "anastasia1234", "x" * 300):
        with pytest.raises(FedPromptError, match="random words"):
            operators.add("anastasia", weak, "admin")
    operators.add("ana", PASSWORD, "admin")
    assert operators.read()["ana"].password_hash.startswith("$argon2id$v=19$m=65536,t=3,")
    assert "noon" not in operators.path.read_text()
    assert not any(path.stat().st_mode & 0o077 for path in (operators.path, operators.path.parent))
    assert operators.verified("ana", PASSWORD.replace("è", "e\u0300"))
