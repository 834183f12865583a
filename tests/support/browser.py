"""Headless Chromium, with a record of all that a page asks for or complains of."""

import shutil
from contextlib import contextmanager

import pytest

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    api = pytest.importorskip("playwright.sync_api", reason="browser tests need playwright")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("browser tests need chromium on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


class Tab:
    def __init__(self, browser, path, width=1200, **options):
        self.page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        self.requests, self.errors = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        # A request that the policy stops shows only here.
        self.page.on("console", lambda message: self.errors.append(message.text))
        self.page.goto(path.as_uri())

    @property
    def fetched(self):
        return [url for url in self.requests[1:] if not url.startswith("data:")]

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()
