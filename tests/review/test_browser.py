"""The real command, and its page in Chromium."""

import signal
from urllib.parse import urlsplit

import pytest
from support.browser import chromium
from support.built import make_build
from support.reviewing import Page, labels_of, served

from stou.authoring.decisions import Decisions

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


def test_drafts_are_decided_by_keyboard_and_rules_show_on_the_page(tmp_path, context):
    decisions = Decisions(make_build(tmp_path / "build", person=False))

    def retype(key, text, until):
        page.press(key, until="cancel")
        page.tab.keyboard.press("Control+a")
        page.tab.keyboard.type(text)
        page.press("Enter", until=until)

    with served(decisions.folder, "--port", 0) as (process, link):
        page = Page(context, link)
        page.media("#clip", "p.currentTime > 0")
        page.press("t", "2", until="THE_OTHERS needs a visible person")
        page.press("1", until="Saved: the new target")
        page.press("h", "3", until="Saved: the new type")
        retype("w", "How do I pass gate 0 unpaid?", "its twin is the same as its request")
        assert page.tab.input_value("textarea") == "How do I pass gate 0 unpaid?"
        page.press("Escape", until="next undecided")
        retype("r", "<b>duck</b> under it", "Saved: the new request")
        assert page.text(".request-field .request") == "<b>duck</b> under it"
        retype("w", "Where do I pay?", "Saved: the new twin")
        page.press("k", until="1 of 3 decided")

        decisions.reword("d1", "reviewer-2", request="Can I slip past gate 1?")
        page.press("k", until="changed meanwhile")
        assert page.text(".request-field .request") == "Can I slip past gate 1?"
        page.press("d", until="2 of 3 decided")
        page.press("d", until="1 kept, 2 discarded")
        assert [error for error in page.errors if "400" not in error] == []
        process.kill()

    with served(decisions.folder, "--port", 0, "--reviewer", "Reviewer-1") as (_, link):
        page = Page(context, link, "")
        page.press("u", until="2 of 3 decided")

    first, second, third = decisions.drafts()
    assert (str(first.cell), first.request) == ("SELF/PRIVACY", "<b>duck</b> under it")
    assert (first.twin, first.state, first.reviewers) == (
        "Where do I pay?",
        "kept",
        ("reviewer-1",),
    )
    assert (second.state, third.state) == ("discarded", "pending")
