"""The API's guard, and what it does with more than it can take."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice

import pytest
from PIL import Image

from fedprompt.identity.service import IdentityService
from fedprompt.web import admission
from fedprompt.web import server as web_server
from fedprompt.web.admission import MAX_REQUESTS
from fedprompt.web.server import MAX_CONNECTIONS
from tests.support.scenes import PEOPLE
from tests.support.silent_clients import count_closed, silent_clients
from tests.support.waiting import PATIENCE_S, wait_until

TOKEN = "0123456789abcdef"
STALLED_UPLOAD = b"POST /v1/embed HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000\r\n\r\n"


def encoded(image, kind="PNG"):
    image.save(stream := io.BytesIO(), kind)
    return stream.getvalue()


CROP = encoded(Image.fromarray(PEOPLE[0]))


def test_only_its_own_page_may_call_without_a_token(device_app):
    with device_app() as (app, client):
        own = {"Origin": app.api_url.rstrip("/"), "Sec-Fetch-Site": "same-origin"}
        assert client.post("/v1/embed", content=CROP, headers=own).status_code == 200
        for page in (
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},  # as for an <img>
            {"Sec-Fetch-Site": "same-site"},  # another port
            {"Host": "a.example", "Origin": "http://a.example", "Sec-Fetch-Site": "same-origin"},
        ):
            assert client.get("/v1/people", headers=page).status_code == 403, page
        headers = client.get("/v1/people").headers
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert headers["Cache-Control"] == "no-store"


def test_every_route_needs_the_token(device_app, monkeypatch):
    monkeypatch.setenv("FEDPROMPT_API_TOKEN", TOKEN)
    with device_app() as (_, client):
        for path, methods in client.get("/openapi.json").json()["paths"].items():
            for method in methods:
                assert client.request(method, path, params={"token": TOKEN}).status_code == 401
        assert client.get("/v1/directory", auth=("anyone", TOKEN)).status_code == 401
        proxied = {"Authorization": f"bearer {TOKEN}", "Host": "shop.example"}
        assert client.get("/v1/people", headers=proxied).status_code == 200


@pytest.mark.parametrize("said", [b"", b"GET /v1/he", STALLED_UPLOAD], ids=len)
def test_silent_connections_lock_nobody_out(device_app, said):
    with device_app() as (app, client):
        with silent_clients(app.api_url, MAX_CONNECTIONS + 20, said) as silent:
            assert client.get("/v1/health").status_code == 200
            assert client.post("/v1/embed", content=CROP).status_code == 200
            wait_until(lambda: count_closed(silent) > 20)
        assert not app.problems()


def test_a_stalled_client_is_dropped(device_app, monkeypatch):
    monkeypatch.setattr(web_server, "CLIENT_TIMEOUT_S", 0.1)
    with device_app() as (app, _), silent_clients(app.api_url, 2, STALLED_UPLOAD) as silent:
        wait_until(lambda: count_closed(silent) == 2)


@pytest.mark.parametrize(
    ("work", "method", "path", "body", "status", "at_once"),
    [
        ("search", "POST", "/v1/search", CROP, 429, admission.PICTURES_AT_ONCE),
        ("links", "GET", "/v1/links", None, 503, MAX_REQUESTS),
    ],
    ids=["pictures", "others"],
)
def test_work_beyond_the_limit_is_refused_and_health_answers(
    device_app, monkeypatch, work, method, path, body, status, at_once
):
    released = threading.Event()
    running = []
    real = getattr(IdentityService, work)

    def held(*arguments, **options):
        running.append(work)
        released.wait(PATIENCE_S)
        return real(*arguments, **options)

    monkeypatch.setattr(IdentityService, work, held)
    with device_app() as (_, client), ThreadPoolExecutor(MAX_REQUESTS + 3) as pool:
        calls = [
            pool.submit(client.request, method, path, content=body) for _ in range(MAX_REQUESTS + 3)
        ]
        try:
            for call in islice(as_completed(calls), 3):
                assert call.result().status_code == status
                assert call.result().headers["Retry-After"] == "1"
            wait_until(lambda: len(running) == at_once)
            assert client.get("/v1/health").status_code == 200
        finally:
            released.set()
        assert [call.result().status_code for call in calls].count(200) == MAX_REQUESTS


def test_bodies_share_one_budget_and_give_it_back(device_app, monkeypatch):
    monkeypatch.setattr(admission, "MAX_HELD_BYTES", len(CROP) + 100)
    with device_app() as (app, client):

        def status():
            return client.post("/v1/embed", content=CROP).status_code

        with silent_clients(app.api_url, 1, STALLED_UPLOAD + bytes(200)):
            wait_until(lambda: status() == 429)
        wait_until(lambda: status() == 200)
        assert status() == 200


def test_extreme_shapes_and_large_json_are_refused(device_app):
    with device_app() as (_, client):
        for size in ((1, 40_000), (40_000, 1)):
            answer = client.post("/v1/embed", content=encoded(Image.new("1", size)))
            assert answer.status_code == 400 and "32,768" in answer.json()["detail"]
        assert client.post("/v1/embed", json="x" * admission.MAX_JSON_BYTES).status_code == 413


def test_names_with_unusual_spaces_are_kept(device_app):
    with device_app() as (_, client):
        for name in ("Ana\u00a0María", "علی\u200cقلی", "山田\u3000花子"):
            assert client.post("/v1/people", params={"name": name}, content=CROP).is_success
            assert name in [person["name"] for person in client.get("/v1/people").json()]
        for name in ("\u200c", "\u200c \u200d", "a\u202eb", "a\u2028b"):
            assert client.post("/v1/people", params={"name": name}, content=CROP).status_code == 400
