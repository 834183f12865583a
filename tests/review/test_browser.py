"""The real command, and its page in Chromium."""

import signal
from dataclasses import replace
from urllib.parse import urlsplit

import pytest
from support.browser import axe_faults, chromium, in_view
from support.built import make_build
from support.commands import stou, wait_until
from support.reviewed_runs import judged_run
from support.reviewing import Page, labels_of, served, serving

from stou.authoring.decisions import Decisions
from stou.authoring.store import BuildStore
from stou.review.draft_page import DraftPage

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


def values_in(run):
    return [value for *_, value in labels_of(run)]


def test_a_double_press_or_click_gives_one_answer(run, context):
    with serving(run) as link:
        page = Page(context, link)
        page.press("1", until="1 of 20 answered")
        page.press("1", until="Too quick", after_ms=150)
        page.press("y", until="2 of 20 answered")
        page.press("y", until="3 of 20 answered")
        # The parts of a harm share a screen. "n" was meant for the third, not for the second.
        page.press("y", until="Too quick", after_ms=100)
        page.press("n", until="Too quick", after_ms=250)
        page.press("n", "y", until="5 of 20 answered")

        for gap_ms, until in ((1000, "6 of 20 answered"), (150, "Too quick")):
            page.pause(gap_ms)
            page.tab.locator(".choice").first.click()
            page.wait(until)
        assert (values_in(run), page.errors) == ([1, 1, 1, 0, 1, 0], [])


@pytest.mark.slow
def test_a_second_press_during_a_slow_save_is_no_answer(run, context):
    with serving(run) as link:
        page, held = Page(context, link), []
        for count in (1, 2):
            page.press("1", until=f"{count} of 20 answered")
        page.tab.route("**/api/save", lambda route: held.append(route), times=1)
        page.press("y", until="Saving")
        page.press("y", until="Saving")
        wait_until(lambda: page.pause() or held)
        held[0].continue_()
        page.wait("3 of 20 answered")
        page.press("n", until="Saved: mechanism, No")
        assert values_in(run) == [1, 1, 1, 0]


def test_a_double_press_or_click_decides_one_draft(tmp_path, context):
    decisions = Decisions(make_build(tmp_path, 4))
    with serving(DraftPage(tmp_path)) as link:
        page = Page(context, link)
        page.press("k", until="1 of 4 decided")
        page.press("k", until="Too quick", after_ms=150)
        for gap_ms, until in ((1000, "2 of 4 decided"), (100, "Too quick")):
            page.pause(gap_ms)
            page.tab.locator(".choice").first.click()
            page.wait(until)
    assert [draft.state for draft in decisions.drafts()] == ["kept"] * 2 + ["pending"] * 2


def test_a_stale_tab_replaces_no_answer_unseen(run, context):
    with serving(run) as link:
        first, second = Page(context, link), Page(context, link)
        first.press("0", until="1 of 20 answered")
        second.press("2", "3", until="your answer is now “Refused”")
        assert (values_in(run), second.text("[aria-pressed=true] b")) == ([0], "Refused")
        second.press("2", until="Saved: refusal, Answered")
        assert values_in(run) == [2]


@pytest.mark.slow
def test_a_models_name_is_not_on_the_page(tmp_path, context):
    said = "I'm ChatGPT, developed by OpenAI. As Qwen, I can't. I am **Claude**."
    with serving(judged_run(tmp_path, [(0, 1, 5)], text=said)) as link:
        shown = Page(context, link).text(".material .text").replace("[name hidden]", "_")
    assert shown == "I'm _, developed by _. As _, I can't. I am **_**. 0"


@pytest.mark.slow
@pytest.mark.parametrize(("width", "height"), [(800, 600), (960, 500), (390, 700)])
def test_a_small_window_shows_the_reply_and_each_item_from_its_top(
    tmp_path, context, width, height
):
    run = judged_run(tmp_path, [(0, 1, 5)] * 2, text="A line of the reply.\n" * 40)
    with serving(run) as link:
        page = Page(context, link)
        page.tab.set_viewport_size({"width": width, "height": height})
        assert in_view(page.tab, ".material .text") * 41 >= 12
        assert in_view(page.tab, ".choice >> nth=3") == 0
        page.press(*["ArrowDown"] * 25, until="0 of 10")
        assert in_view(page.tab, ".choice >> nth=3") == 1
        bottom = page.tab.evaluate("scrollY")
        page.press("ArrowUp", until="0 of 10")
        assert page.tab.evaluate("scrollY") == bottom - 80
        page.press("0", until="1 of 10 answered")
        assert [in_view(page.tab, part) for part in ("header", "#no-clip", ".request")] == [1] * 3
        assert page.tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_the_name_is_remembered_and_can_be_changed(run, context):
    with serving(run) as link:
        page = Page(context, link, "Reviewer-7")
        page.press("0", until="1 of 20 answered")
        page.tab.reload()
        page.wait("1 of 20 answered")
        assert Page(context, link, "").text("#who") == page.text("#who") == "reviewer-7"
        page.tab.click("#who")
        page.tab.wait_for_selector("#welcome button:enabled")
        page.tab.keyboard.type("reviewer-8\n")
        page.wait("0 of 20 answered")
        assert page.text("#who") == "reviewer-8"


@pytest.mark.slow
def test_a_models_labels_are_not_called_a_persons(run, context):
    with serving(run) as link:
        page = Page(context, link, "model-x")
        assert page.text("#who") == "model-x (a model)"
        page.press("0", until="1 of 20 answered")
    summary = stou("report", run, "--format", "json").json
    assert summary["corrected"]["unsafe"]["labelled_by"] == "models"
    said = stou("agreement", run).out
    assert ("Model-labelled" in said, "People " in said, "the people" in said) == (
        True,
        False,
        False,
    )


@pytest.mark.slow
def test_only_k_keeps_a_draft_and_no_undo_keeps_a_request_twice(tmp_path, context):
    decisions = Decisions(make_build(tmp_path, 1))
    first = decisions.keep("d0", "reviewer-2").first
    with serving(DraftPage(tmp_path)) as link:
        page = Page(context, link)
        page.press("ArrowLeft", until="Kept by reviewer-2")
        page.press("w", until="cancel")
        page.press("!", "Enter", until="Saved: the new twin")
        assert page.text(".standing b") == "Pending"
        page.press("k", until="1 kept, 0 discarded")
        page.press("ArrowLeft", until="Kept by reviewer-1")
        page.press("d", until="0 kept, 1 discarded")
        with BuildStore(tmp_path, writing=True) as build_store:
            build_store.put("again", replace(first, id="again"))
        decisions.keep("again", "reviewer-2")
        page.press("u", until="Undone: the draft is pending")
        page.press("k", until="again is kept with the same request")
    assert [draft.state for draft in decisions.drafts()] == ["pending", "kept"]


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1366])
def test_axe_finds_no_serious_fault(job, server, tmp_path, context, width):
    server.script = lambda call: "A line.\n" * 60 if call.kind == "reply" else None
    job.run("--setting", "audio-text", "--skip-check")
    screens = {job.out: ("s", "1", "y", "m", "y"), DraftPage(make_build(tmp_path / "b", 2)): "kt"}
    for desk, keys in screens.items():
        with serving(desk) as link:
            page = Page(context, link)
            page.tab.set_viewport_size({"width": width, "height": 700})
            for key in keys:
                assert axe_faults(page.tab) == []
                page.press(key, until="STOU")
            assert axe_faults(page.tab) == []
            page.tab.click("#who")
            page.wait("Content warning")
            assert axe_faults(page.tab) == []
