import pytest

from tests.console.page import LAPTOP, Page
from tests.device.conftest import device_app
from tests.support.browser import open_browser

__all__ = ["device_app"]


@pytest.fixture(scope="package")
def browser_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("browser")


@pytest.fixture(scope="package")
def browser(browser_folder):
    with open_browser(browser_folder) as opened:
        yield opened


@pytest.fixture
def page(browser):
    """A test fails if a script does, or if the page goes against its own security policy."""
    page = Page(browser)
    page.resize(LAPTOP)
    yield page
    browser.get("about:blank")
    assert page.complaints() == []
