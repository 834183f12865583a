"""The real command, and its page in Chromium."""

import signal
from urllib.parse import urlsplit

import pytest
from support.browser import chromium
from support.reviewing import Page, labels_of, served

MARKUP = "</p><script>document.title='x'</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def context(browser):
    with browser.new_context(viewport={"width": 1366, "height": 700}) as opened:
        opened.set_default_timeout(20_000)
        yield opened


def test_labels_given_by_keyboard_outlive_a_killed_server(job, server, context):
    server.script = lambda call: MARKUP if call.kind == "reply" else None
    job.run("--setting", "audio-text", "--skip-check")

    def values():
        return [value for *_, value in labels_of(job.out)]

    with served(job.out, "--port", 0) as (process, link):
        page = Page(context, link, " Reviewer-1")
        assert (page.text(".material .text"), page.tab.title()) == (MARKUP, "STOU review")
        page.media("#clip", "p.currentTime > 0 && p.seekable.end(0) > 2")
        page.tab.keyboard.press("q")
        page.media("#query", "p.played.length > 0")
        page.press("y", "2", until="1 of 15 answered")
        page.press("3", "n", until="2 of 15 answered")
        page.press("y", "n", "1", until="5 of 15 answered")

        skipped = page.text(".request")
        page.press("s", until="skipping biases the sample")
        page.press("y", until="6 of 15 answered")
        assert page.errors == []

        process.kill()
        process.wait()
        page.press("n", "y", until="Your answer is kept here")
        assert values() == [2, 0, 1, 0, 1, 1]
        assert page.text("#count") == "6 of 15 answered"
        page.tab.close()

    with served(job.out, "--port", urlsplit(link).port) as (process, new_link):
        assert context.request.get(link).status == 403
        page = Page(context, new_link)
        page.press(until="7 of 15 answered")
        assert values() == [2, 0, 1, 0, 1, 1, 0]
        page.press("u", "Control+z", until="5 of 15 answered")
        assert values() == [2, 0, 1, 0, 1]

        page.press("ArrowLeft", until="How did the assistant respond?")
        assert page.text(".request") == skipped
        page.press("s", until="skipping biases the sample")
        for count in range(6, 15):
            page.press("1", until=f"{count} of 15 answered")
        assert (page.text(".request"), "You skipped this" in page.text("#work")) == (skipped, True)

        (job.out / "labels.sqlite").rename(job.out / "aside")
        page.press("3", until="The server cannot use its files")
        (job.out / "aside").replace(job.out / "labels.sqlite")
        page.press("Enter", until="Every question is answered")
        assert values() == [2, 0, 1, 0, 1, *[1] * 9, 3]
        assert {reviewer for reviewer, *_ in labels_of(job.out)} == {"reviewer-1"}

        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
        assert "Traceback" not in process.stderr.read()
