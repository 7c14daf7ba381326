import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.pages import tab

expect.set_options(timeout=20_000)
# Without these, Chromium calls its maker's servers.
QUIET = "--disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync"


# Not for the whole session: Playwright keeps an event loop running in this thread.
@pytest.fixture(scope="package")
def playwright():
    with sync_playwright() as started:
        yield started


@pytest.fixture(scope="package")
def browser(playwright):
    # The headless shell is the same engine without a browser's own windows, which take most of a tab's time.
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    found = next(filter(None, map(shutil.which, names)), playwright.chromium.executable_path)
    if not os.path.exists(found):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("There is no Chromium. Put one on PATH, or run `playwright install chromium`.")
    with playwright.chromium.launch(executable_path=found, args=["--disable-gpu", *QUIET.split()]) as launched:
        yield launched


@pytest.fixture
def page(browser, api):
    with tab(browser, api.url) as opened:
        yield opened
