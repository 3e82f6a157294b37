"""The system's own browsers under Playwright, with no telemetry, updates or network; and ways to use a page."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

COMMANDS = {"chromium": ["chromium", "chromium-browser"], "firefox": ["firefox-esr", "firefox"]}

# Playwright turns most background services off. These stop the rest, and no host's name is looked up.
CHROMIUM_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
FIREFOX_SETTINGS = {
    "app.normandy.enabled": False,
    "browser.download.alwaysOpenPanel": False,  # the panel would take the focus from the page
    "browser.download.panel.shown": True,
    "browser.region.network.url": "",
    "datareporting.healthreport.documentServerURI": "",
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.webservice.discoverURL": "",
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.sntp.pools": "",
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.server": "",
}


def find(name):
    return next(filter(None, map(shutil.which, COMMANDS[name])), None)


def launch(playwright, name, **options):
    if name == "chromium":
        return playwright.chromium.launch(executable_path=find(name), args=CHROMIUM_FLAGS, **options)
    return playwright.firefox.launch(
        channel="moz-firefox",  # a stock Firefox, which is driven by WebDriver BiDi
        executable_path=find(name),
        firefox_user_prefs=FIREFOX_SETTINGS,
        env={**os.environ, "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},  # or Firefox ignores services.settings.server
        **options,
    )


@contextmanager
def running(name, downloads=None):
    """The browser, or else a skipped test."""
    api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if not find(name):
        pytest.skip(f"there is no {name} on the PATH")
    with api.sync_playwright() as playwright, launch(playwright, name, downloads_path=downloads) as browser:
        try:
            browser.new_context().close()
        except api.Error as error:
            if "unknown command" not in error.message:
                raise
            pytest.skip(f"this Playwright is too new for {name} {browser.version}; `nox -s browser` has one that fits")
        yield browser


def wait(page, state):
    page.wait_for_function("state => window.training?.state === state", arg=state)


def type_in(page, label, text):
    """Replace a field's text, key by key."""
    field = page.get_by_label(label, exact=True)
    field.clear()
    field.press_sequentially(text)


def cells(page, column):
    texts = page.locator(f"#answer td:nth-child({column})").all_inner_texts()
    return [float(text.rstrip("%")) for text in texts]


def headline_number(page):
    return float(page.inner_text(".headline").rpartition(": ")[2])


def assert_same_history(page, history, rtol=2e-4):
    found = page.evaluate("training.history")
    assert list(found) == list(history)
    for name, values in history.items():
        np.testing.assert_allclose(found[name], values, rtol=rtol, err_msg=name)
