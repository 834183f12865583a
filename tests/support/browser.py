"""Headless Chromium and Firefox, and a record of all that a page asks for or complains of."""

import json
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
# Without names to look up, Firefox can reach nothing but the tests' own servers.
_QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.connectivity-service.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    # Sound is then played without a sound card.
    "media.cubeb.force_null_context": True,
}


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


@contextmanager
def firefox(folder):
    """Mozilla's own client drives the installed Firefox, so no driver is downloaded."""
    api = pytest.importorskip("marionette_driver.marionette", reason="this needs marionette-driver")
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if path is None:
        pytest.skip("this test needs firefox-esr or firefox on PATH")
    browser = api.Marionette(
        port=0,
        app="fxdesktop",
        bin=path,
        headless=True,
        prefs=_QUIET_FIREFOX,
        workspace=str(folder),
        gecko_log=str(folder / "firefox.log"),
    )
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()


def axe_faults(page):
    """What axe-core finds serious or critical in the page as it stands, light and dark."""
    axe = pytest.importorskip("axe_playwright_python.sync_playwright").Axe()
    faults = []
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        # Without `preload`, axe fetches nothing; the size of a button is not among its defaults.
        options = json.dumps({"preload": False, "rules": {"target-size": {"enabled": True}}})
        page.evaluate(axe.axe_script)
        faults += [
            f"{scheme}: {fault['id']}: {node['html'][:120]}"
            for fault in page.evaluate(f"axe.run({options}).then(found => found.violations)")
            if fault["impact"] in ("serious", "critical")
            for node in fault["nodes"]
        ]
    return faults


def in_view(page, selector):
    """The share of that element which the window and its scrolling panels show."""
    script = """node => new Promise(resolve => new IntersectionObserver(
        ([seen]) => resolve(seen.intersectionRatio)).observe(node))"""
    return round(page.locator(selector).first.evaluate(script), 2)


class Tab:
    def __init__(self, browser, path, width=1200, **options):
        self.page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        self.requests, self.errors = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        # A request that the policy stops shows only here.
        self.page.on("console", lambda message: self.errors.append(message.text))
        self._url = path.as_uri()
        self.page.goto(self._url)

    @property
    def fetched(self):
        return [url for url in self.requests[1:] if not url.startswith(("data:", self._url))]

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()
