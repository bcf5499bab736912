"""The status server's token and limits."""

import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from starlette.responses import Response

from fedprompt.broker.app import AggregatorApp
from fedprompt.broker.config import AggregatorConfig
from fedprompt.broker.monitoring import server
from fedprompt.core.errors import FedPromptError
from fedprompt.web import server as web_server
from fedprompt.web.admission import MAX_REQUESTS
from fedprompt.web.server import MAX_CONNECTIONS
from tests.support.fleet import get
from tests.support.silent_clients import count_closed, silent_clients
from tests.support.waiting import PATIENCE_S, wait_until

TOKEN = "0123456789:abcdef"


@pytest.fixture
def page(bundle, mosquitto, tmp_path):
    @contextmanager
    def serving(**settings):
        usual = {"bundle": bundle.folder, "state": tmp_path / "hub", "mqtt": mosquitto.url}
        with AggregatorApp(AggregatorConfig(**usual | settings)) as app:
            yield app.page_url

    return serving


def basic(password):
    return f"Basic {base64.b64encode(f'anyone:{password}'.encode()).decode()}"


def test_the_token_is_a_password_or_a_bearer_token(page, tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    with page(status_token_file=tmp_path / "token") as url:
        for path in ("/", "/status.json", "/metrics", "/health"):
            assert get(url, path)[0] == 401
        for wrong in (basic("é"), "Basic ?é", f"Bearer {TOKEN}x", TOKEN):
            assert get(url, "/metrics", Authorization=wrong)[0] == 401
        for right in (basic(TOKEN), f"Bearer {TOKEN}"):
            assert get(url, "/metrics", Authorization=right, Host="hub.example")[0] == 200


def test_without_a_token_another_page_may_link_to_it_but_not_read_it(page):
    foreign = {"Sec-Fetch-Site": "cross-site"}
    with page() as url:
        assert get(url, "/", **foreign)[0] == 200
        assert get(url, "/status.json", **foreign)[0] == 403
        assert get(url, "/", Host="elsewhere.example")[0] == 403


def test_beyond_loopback_it_takes_a_token_or_the_flag(monkeypatch):
    with pytest.raises(FedPromptError, match="--status-token-file"):
        AggregatorConfig(status_host="0.0.0.0")
    assert not AggregatorConfig(status_host="0.0.0.0", allow_unauthenticated=True).status_token()
    monkeypatch.setenv("FEDPROMPT_STATUS_TOKEN", TOKEN)
    assert AggregatorConfig(status_host="0.0.0.0", trusted_network=True).status_token() == TOKEN
    monkeypatch.setenv("FEDPROMPT_STATUS_TOKEN", "short")
    with pytest.raises(FedPromptError, match="16 or more"):
        AggregatorConfig()


def test_silent_connections_lock_nobody_out(page, monkeypatch):
    with page() as url, silent_clients(url, MAX_CONNECTIONS + 20, b"GET /") as silent:
        assert get(url, "/metrics")[0] == 200
        assert "workers" in get(url, "/health")[1]
        wait_until(lambda: count_closed(silent) > 20)
        monkeypatch.setattr(web_server, "CLIENT_TIMEOUT_S", 0)
        wait_until(lambda: count_closed(silent) == len(silent))


def test_requests_beyond_the_limit_are_refused_but_for_health(page, monkeypatch):
    released = threading.Event()
    running = []

    def held(path, *_):
        if path != "/health":
            running.append(path)
            released.wait(PATIENCE_S)
        return Response()

    monkeypatch.setattr(server, "_respond", held)
    with page() as url, ThreadPoolExecutor(MAX_REQUESTS) as pool:
        calls = [pool.submit(get, url, "/metrics") for _ in range(MAX_REQUESTS)]
        try:
            wait_until(lambda: len(running) == MAX_REQUESTS)
            assert (get(url, "/metrics")[0], get(url, "/health")[0]) == (503, 200)
        finally:
            released.set()
        assert {call.result()[0] for call in calls} == {200}
