"""A real Chromium, which is kept from calling anything by itself."""

import os
import shutil

import pytest
from selenium import webdriver


def open_browser(folder):
    """Its profile and its downloads go into the folder."""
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
