"""The console as a user meets it: by the words on it."""

from selenium.common.exceptions import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.select import Select

from tests.support.waiting import wait_until

LAPTOP, PHONE = (1280, 800), (360, 740)
MARKUP = '<img src=x onerror="document.title=1">'
PASSWORD = "a long enough password"

_SHOWN = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
_ONTO_SCREEN = "arguments[0].scrollIntoView({block: 'center'})"


class Page:
    """One browser's tab. Whatever it looks for, it waits for."""

    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script
        self._is_firefox = browser.name == "firefox"
        self._errors = []
        if self._is_firefox:
            self._listener = browser.script.add_javascript_error_handler(self._errors.append)

    def close(self):
        """Leave the tab as it was found, and give the browser's complaints."""
        self.run("if (location.host) sessionStorage.clear(), localStorage.clear()")
        self.browser.get("about:blank")
        if self._is_firefox:
            self.browser.script.remove_javascript_error_handler(self._listener)
        return self.complaints()

    def resize(self, size):
        self._width = size[0]
        viewport = {"width": size[0], "height": size[1]}
        if self._is_firefox:
            tab = self.browser.current_window_handle
            return self.browser.browsing_context.set_viewport(context=tab, viewport=viewport)
        metrics = viewport | {"deviceScaleFactor": 1}
        command = self.browser.execute_cdp_cmd
        command("Emulation.setDeviceMetricsOverride", metrics | {"mobile": size == PHONE})
        command("Emulation.setTouchEmulationEnabled", {"enabled": size == PHONE})

    def open(self, app, address=""):
        self.browser.get(f"{app.api_url}#/{address}")
        self.find("main[aria-busy=false]")

    def wait(self, condition):
        return wait_until(condition, lambda: self.texts("body")[0], timeout_s=30)

    def texts(self, selector):
        return self.run(f"return {_SHOWN}.map(e => e.textContent)", selector)

    def find(self, selector, words=""):
        script = f"return {_SHOWN}.find(e => !e.disabled && e.textContent.includes(arguments[1]))"
        return self.wait(lambda: self.run(script, selector, words))

    def expect(self, selector, texts):
        self.wait(lambda: self.texts(selector) == texts)

    def click(self, words, selector="main :is(button, a)"):
        def has_clicked():
            try:
                element = self.find(selector, words)
                self.run(_ONTO_SCREEN, element)
                element.click()
            except WebDriverException:  # the page was drawn anew in between
                return False
            return True

        self.wait(has_clicked)

    def double_click(self, element):
        self.run(_ONTO_SCREEN, element)
        ActionChains(self.browser, duration=0).double_click(element).perform()

    def sign_in(self, name, password):
        self.find("[name=name]").clear()
        self.find("[name=name]").send_keys(name, Keys.TAB, password, Keys.ENTER)

    def confirm(self, verb):
        self.click(verb, "dialog button")

    def choose(self, name, text):
        Select(self.find(f"select[name={name}]")).select_by_visible_text(text)

    def press(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def touch(self, kind, *points):
        """Down at the first point of the picture, and up at the last. `kind` is mouse or touch."""
        box = self.run("return arguments[0].getBoundingClientRect()", self.find(".stage"))
        actions = ActionBuilder(self.browser, mouse=PointerInput(kind, kind), duration=0)
        for position, (x, y) in enumerate(points):
            place = box["x"] + x * box["width"], box["y"] + y * box["height"]
            actions.pointer_action.move_to_location(*map(round, place))
            if position == 0:
                actions.pointer_action.pointer_down()
        actions.pointer_action.pointer_up()
        actions.perform()

    @property
    def fits(self):
        """Whether the page needs no scrolling sideways, nor zooming out."""
        return self.run("return document.documentElement.scrollWidth") <= self._width

    def complaints(self):
        """The browser's, since the last call, apart from answers that were refusals."""
        if self._is_firefox:
            return [error.text for error in self._errors]
        return [line for line in self.browser.get_log("browser") if line["source"] != "network"]
