import anyio
import pytest
from starlette.responses import PlainTextResponse

from fedprompt.web.admission import Admission
from tests.console.page import LAPTOP, Page
from tests.device.conftest import device_app
from tests.sites.conftest import new_shop, shop
from tests.support.browser import open_browser

__all__ = ["device_app", "new_shop", "shop"]


def pytest_generate_tests(metafunc):
    """Every test runs in Chromium. Most quick ones run in Firefox too, among the slow."""
    if "browser" in metafunc.fixturenames:
        names = ["chromium"]
        is_slow = metafunc.definition.get_closest_marker("real")
        if not is_slow and getattr(metafunc.module, "IN_FIREFOX", True):
            names.append(pytest.param("firefox", marks=pytest.mark.real))
        metafunc.parametrize("browser", names, indirect=True, scope="package")


@pytest.fixture(scope="package")
def browser(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    with open_browser(folder, request.param) as opened:
        opened.downloads = folder
        yield opened


@pytest.fixture
def page(browser):
    """A test fails if a script does, or if the page goes against its own security policy."""
    page = Page(browser)
    page.resize(LAPTOP)
    yield page
    assert page.close() == []


class Link:
    """The way from the browser to a server, which can be made to fail."""

    def __init__(self):
        self.holds = None  # requests whose "METHOD path" begins with this get no answer meanwhile
        self.held = set()
        self.is_down = False  # the API answers as a proxy does whose server is gone
        self.seen = []  # each request's "METHOD path"

    def count(self, words):
        return sum(words in request for request in self.seen)


@pytest.fixture
def link(monkeypatch):
    link = Link()
    admit = Admission.__call__

    async def faulty(self, scope, receive, send):
        if b"Mozilla" in dict(scope.get("headers", ())).get(b"user-agent", b""):
            link.seen.append(request := f"{scope['method']} {scope['path']}")
            while link.holds is not None and request.startswith(link.holds):
                link.held.add(request)
                await anyio.sleep(0.02)
            if link.is_down and scope["path"].startswith("/v1/"):
                return await PlainTextResponse("Bad gateway", 502)(scope, receive, send)
        return await admit(self, scope, receive, send)

    monkeypatch.setattr(Admission, "__call__", faulty)
    yield link
    link.holds = None
