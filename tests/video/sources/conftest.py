import pytest


@pytest.fixture(autouse=True)
def _no_secret_is_logged(caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    yield
    assert "secret" not in "".join(map(caplog.handler.format, caplog.get_records("call")))
