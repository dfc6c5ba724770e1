"""A real Chromium, for the tests of pages. `BTH_CHROMIUM` names one that is not on the PATH."""

import os
import shutil

import pytest

MARKUP = '</template></script><img src=x onerror="alert(1)">&amp;{{7*7}}'
NAMES = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]


# Not for the whole session: while Playwright lives, this thread seems to run an asyncio loop.
@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("BTH_CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    if not path:
        pytest.skip("needs Chromium: install it, or set BTH_CHROMIUM")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A test fails if its page raises an error, opens a dialog or breaks its own security policy."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert not faults
