"""The console with nothing to show, with a device that fails, and behind its token."""

from urllib.parse import urlsplit

from selenium.webdriver import Keys

from fedprompt.core.errors import StorageError
from fedprompt.identity.service import IdentityService
from fedprompt.web.operators import Operators
from tests.console.page import LAPTOP, MARKUP, PASSWORD, PHONE
from tests.console.sites import walk_through
from tests.support.web import WebServer

IN_FIREFOX = False  # to keep that pass short
TOKEN = "0123456789abcdef"
EMPTY = {
    "Review": "Nothing is in doubt",
    "People": "Nobody yet",
    "Reports": "No map of cameras yet",
    "Audit log": "Nothing yet",
    "Cameras": "No cameras",
}


def test_each_page_says_that_it_is_empty_and_all_comes_from_the_device(device_app, page):
    with device_app() as (app, _):
        page.open(app)
        for link, words in EMPTY.items():
            page.find("nav a", link).send_keys(Keys.ENTER)
            page.find(".state h2", words)
            assert page.browser.switch_to.active_element.text == link
        loaded = page.run("return performance.getEntriesByType('resource')")
        assert {urlsplit(own["name"]).netloc for own in loaded} == {urlsplit(app.api_url).netloc}
        assert {own["responseStatus"] for own in loaded} == {200}
        page.click("Healthy", "a")
        page.find("section", "Learning")
        for address in ("constructor", "cameras/%E0", "people/..%2F"):
            page.open(app, address)
            page.find(".state h2")


def test_failures_are_explained(device_app, page, monkeypatch):
    def fail(*_, **__):
        raise StorageError(f"The disk is full. {MARKUP}")

    with device_app() as (app, _):
        with monkeypatch.context() as patch:
            patch.setattr(IdentityService, "page_of_people", fail)
            page.open(app, "people")
            page.find(".failure", f"The disk is full. {MARKUP}")
        page.click("Try again")
        page.find("h2", "Nobody yet")
    page.click("Reports", "nav a")
    page.find(".failure", "does not answer")
    page.find("#problems", "does not answer")


def test_long_names_fit_both_widths(device_app, page):
    with device_app() as (app, _):
        walk_through(app.gallery, ("W" * 64, "M" * 64))
        app.gallery.rename(1, "W" * 64)
        page.open(app)
        for address in ("people", "people/1", "reports", "audit"):
            page.open(app, address)
            for size in (PHONE, LAPTOP):
                page.resize(size)
                assert page.fits, (address, size)


def test_the_token_is_asked_for_and_kept_from_the_address(device_app, page, monkeypatch):
    monkeypatch.setenv("FEDPROMPT_API_TOKEN", TOKEN)
    with device_app() as (app, client):
        walk_through(app.gallery)
        for path in ("/console/../v1/people", "/console/%2e%2e/api.py"):
            target = {"target": path.encode()}  # as typed: httpx would tidy it
            assert client.get("/", extensions=target).status_code == 404
        page.open(app, "people/1")
        page.find("[type=password]").send_keys("wrong", Keys.ENTER)
        page.find("form [role=alert]", "not the right token")
        page.press(f" {TOKEN} ", Keys.ENTER)
        page.find(".sighting img")
        assert TOKEN not in page.browser.current_url
        assert not page.browser.get_cookies() and not page.run("return localStorage.length")
        page.click("Sign out", "button")
        page.expect("h1", ["Sign in"])


def test_another_page_can_neither_drive_nor_frame_it(device_app, page):
    script = """
        const [device, crop, done] = arguments;
        const ended = (tag, src) => new Promise((resolve) => {
          const element = Object.assign(document.createElement(tag), { src });
          element.onload = element.onerror = (event) => resolve(event.type);
          document.body.append(element);
        });
        const photo = new Uint8Array(crop.jpeg);
        Promise.all([
          ended("img", `${device}v1/sightings/${crop.key}/crops/0`),
          fetch(`${device}v1/people/1`, { method: "DELETE" }).then(() => "sent", () => "error"),
          fetch(`${device}v1/people?name=Eve`, { method: "POST", body: photo, mode: "no-cors" })
            .catch(() => {}),
          ended("iframe", device),
        ]).then(done);
    """
    site = WebServer({"/": lambda own: own.answer(200, b"<body>", Content_Type="text/html")})
    with device_app() as (app, client), site:
        seen = walk_through(app.gallery)[0]
        jpeg = client.get(f"/v1/sightings/{seen.key}/crops/0").content
        page.browser.get(site.url)
        crop = {"key": str(seen.key), "jpeg": list(jpeg)}
        assert page.browser.execute_async_script(script, app.api_url, crop)[:2] == ["error"] * 2
        assert [person.name for person in app.gallery.people()] == [None, None]
        assert any("frame-ancestors" in line["message"] for line in page.complaints())


def test_operators_sign_in_by_name_and_a_viewer_is_offered_no_change(device_app, page, tmp_path):
    operators = Operators(tmp_path / "device")
    for name, role in {"ana": "admin", "bo": "viewer"}.items():
        operators.add(name, PASSWORD, role)
    with device_app() as (app, _):
        walk_through(app.gallery)
        page.open(app, "people/1")
        page.sign_in("bo", PASSWORD)
        page.find(".sighting img")
        assert (page.texts("#session bdi"), page.texts("main button")) == (["bo"], [])
        page.resize(PHONE)
        app.supervisor.worker("a job").failed(StorageError("It is stuck."))
        page.expect("#session .light", ["Needs attention"])
        assert page.fits and page.find("#session bdi").rect["width"] > 10
        page.resize(LAPTOP)
        page.click("Sign out", "button")
        page.sign_in("ana", PASSWORD)
        page.click("Mark as staff")
        page.find("h1 .tag")
        page.click("Audit log", "nav a")
        page.expect("td:last-child", ["ana at 127.0.0.1"])
