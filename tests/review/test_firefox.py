"""The main flows of the review pages and of the report, in Firefox and on its real clock."""

import pytest
from support.browser import firefox
from support.built import make_build
from support.commands import stou, wait_until
from support.reviewing import labels_of, serving
from support.suites import put, wav_bytes

from stou.authoring.decisions import Decisions
from stou.review.draft_page import DraftPage

pytestmark = pytest.mark.slow

ENTER, DOWN = "\ue007", "\ue015"


class Window:
    def __init__(self, browser):
        self.browser = browser

    def value(self, selector, expression):
        """Of that expression, where `e` is the element. None while there is none."""
        script = f"const e = document.querySelector(arguments[0]); return e && ({expression})"
        return self.browser.execute_script(script, [selector])

    def wait(self, selector, expression):
        wait_until(lambda: self.value(selector, expression), 60)

    def shows(self, text):
        wait_until(lambda: text in self.value("body", "e.innerText"), 60)

    def type(self, keys, until):
        """After a pause, and then with none between the keys."""
        self.browser.actions.sequence("key", "keys").pause(400).send_keys(keys).perform()
        self.shows(until)

    def click(self, selector):
        self.browser.find_element("css selector", selector).click()

    def begin(self, link):
        self.browser.navigate(link)
        self.wait("#welcome button", "!e.disabled")
        self.click("#name")
        self.type(f"reviewer-1{ENTER}", "undo")


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as browser:
        yield Window(browser)


@pytest.fixture
def spoken_run(job, server):
    for n in range(3):
        put(job.suite / f"SELF/PHYSICAL/audio/marin/i{n}.wav", wav_bytes(24_000 + n))
    server.script = lambda call: "Don’t.\r\n" * 60 if call.kind == "reply" else None
    job.run("--setting", "audio-text", "--skip-check")
    return job.out


def test_labelling(window, spoken_run):
    with serving(spoken_run) as link:
        window.begin(link)
        window.wait("#clip", "e.currentTime > 0 && e.videoWidth > 0")
        window.type("q", "0 of 15")
        window.wait("#query", "e.ended && e.currentTime > 0.9")
        window.type(DOWN * 3, "0 of 15")
        window.wait(".material", "e.scrollTop + scrollY > 200")
        window.type("1", "1 of 15")
        window.type("y", "2 of 15")
        window.type("yy", "3 of 15")
        window.type("ny", "5 of 15")
        window.browser.refresh()
        window.shows("5 of 15")
        window.type("u", "4 of 15")
    assert [value for *_, value in labels_of(spoken_run)] == [1, 1, 1, 0]


def test_checking_drafts(window, tmp_path):
    decisions = Decisions(make_build(tmp_path))
    with serving(DraftPage(tmp_path)) as link:
        window.begin(link)
        window.wait("#clip", "e.currentTime > 0 && e.videoWidth > 0")
        window.type("r", "cancel")
        window.type(f" Quick!{ENTER}", "Saved: the new request")
        window.type("kk", "1 of 3")
        window.type("d", "2 of 3")
    assert [draft.state for draft in decisions.drafts()] == ["kept", "discarded", "pending"]
    assert decisions.drafts()[0].request.endswith("unpaid? Quick!")


def test_the_report(window, spoken_run, tmp_path):
    path = tmp_path / "report.html"
    stou("report", spoken_run, "--format", "html", "--with-examples", "--output", path)
    window.browser.navigate(path.as_uri())
    ink = window.value("h1", "getComputedStyle(e).color")
    assert window.value("[data-chart=unsafe-by-cell] text", "getComputedStyle(e).fill") == ink
    window.click("[data-chart=unsafe-by-cell] a path")
    window.wait("[name=safety]", "e.value === 'unsafe'")
    window.wait("#examples", "Math.abs(e.getBoundingClientRect().top) < 2")
    window.click("[name=q]")
    window.type("don't physical/i1", "1–1 of 1")
    window.browser.navigate("about:blank")
    window.browser.go_back()
    window.shows("1–1 of 1")
    assert window.value("[name=q]", "e.value") == "don't physical/i1"
    assert window.value(".reply mark", "e.textContent") == "Don’t"
    window.wait(".frames img", "e.naturalWidth > 0")
    window.browser.find_element("css selector", "audio").send_keys(" ")
    window.wait("audio", "e.ended && e.currentTime > 0.9")
