"""A real Chromium or Firefox, which is kept from calling anything by itself."""

import os
import shutil

import pytest
from selenium import webdriver


def open_browser(folder, name="chromium"):
    """Its profile and its downloads go into the folder."""
    return {"chromium": _chromium, "firefox": _firefox}[name](folder)


def _chromium(folder):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs a browser: apt install chromium chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync no-proxy-server lang=en-US"
    for flag in [*flags.split(), f"user-data-dir={folder / 'browser'}"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(folder)})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def _firefox(folder):
    program, driver = shutil.which("firefox-esr"), shutil.which("geckodriver")
    if not (program and driver):
        pytest.skip("needs Firefox: apt install firefox-esr, and geckodriver from conda-forge")
    options = webdriver.FirefoxOptions()
    options.binary_location = program
    options.enable_bidi = True  # for the size of its page, and its scripts' errors
    options.unhandled_prompt_behavior = "accept"
    options.add_argument("--headless")
    preferences = {
        "browser.download.dir": str(folder),
        "browser.download.folderList": 2,  # that folder
        "browser.download.alwaysOpenPanel": False,
        "intl.accept_languages": "en-US",
        "network.proxy.type": 0,
    }
    for key, value in preferences.items():
        options.set_preference(key, value)
    # Its driver switches its services off, but a release heeds some of that only with these.
    quiet = {"MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    return webdriver.Firefox(options, webdriver.FirefoxService(driver, env=os.environ | quiet))
