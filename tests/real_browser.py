"""Chromium, which reaches nothing but loopback. PYTEST_DONT_REWRITE

A test module takes the fixture with `pytest_plugins = ["real_browser"]`.
"""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
QUIET += ["--disable-gpu", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE = 300_000  # In milliseconds.
WIDTHS = {"phone": 390, "tablet": 768, "desktop": 1280}

_CUT_OFF = """[document.documentElement, ...document.querySelectorAll("main *:not(svg *, input, progress)")]
    .filter((each) => each.clientWidth && each.scrollWidth > each.clientWidth + 1)
    .map((each) => each.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("no Chromium on the PATH")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def assert_fits_every_screen(tab):
    for screen, width in WIDTHS.items():
        tab.set_viewport_size({"width": width, "height": 800})
        cut_off = tab.evaluate(_CUT_OFF)
        assert cut_off == [], (tab.url, screen, cut_off)
