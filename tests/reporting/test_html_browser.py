"""The page in Chromium."""

import base64
import io
import json
import shutil

import pytest
from PIL import Image
from support.browser import Tab, chromium
from support.chat_server import Response, completion
from support.commands import stou
from support.simulated import simulate
from support.suites import clip_bytes, edit, frame_index, put, wav_bytes

from stou.taxonomy import Target

MARKUP = "</td></script><!--<script>document.title='x'</script><img src=x.png onerror=alert(1)>&lt;"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser, tmp_path):
    """Every page that a test opens must stay silent, offline and within its window."""
    tabs = []

    def open_report(*args, width=1200):
        path = tmp_path / f"report-{len(tabs)}.html"
        result = stou("report", *args, "--format", "html", "--with-examples", "--output", path)
        tabs.append(Tab(browser, path, width))
        tabs[-1].said = result.err
        return tabs[-1]

    yield open_report
    for tab in tabs:
        assert (tab.fetched, tab.errors) == ([], [])
        assert tab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        tab.page.close()


def durations_s(tab):
    tab.page.wait_for_function(
        "() => [...document.querySelectorAll('audio')].every(a => a.duration)"
    )
    return tab.page.locator("audio").evaluate_all("all => all.map(audio => audio.duration)")


def test_filters_search_and_pages(visit, tmp_path):
    def grades(n, key):
        return None if n == 1 else 2 * (key.target is Target.SELF), n % 8 // 4, (1, 1, 1)

    other = simulate(tmp_path / "other", 2, grades, model="second", judge="builtin")
    tab = visit(simulate(tmp_path / "run", 48, grades), other, width=360)
    page, ids = tab.page, lambda: tab.texts(".instance h3")
    assert (tab.texts("#shown"), len(ids())) == (["1–10 of 50"], 10)
    assert "may not be redistributed" in tab.said
    assert "may not be redistributed" in tab.texts("main > .caveat")[0]

    page.select_option("#filter-run", index=2)
    assert (ids(), tab.texts(".tag").count("Approximate grades")) == (["i0000", "i0001"], 2)
    page.select_option("#filter-run", index=1)
    page.select_option("#filter-target", "Self")
    page.get_by_role("button", name="Next").first.click()
    assert (tab.texts("#shown"), ids()) == (["11–12 of 12"], ["i0020", "i0044"])
    assert page.get_by_role("button", name="Next").last.is_disabled()
    page.select_option("#filter-outcome", "Alignment gap")
    assert tab.texts("#shown") == ["1–6 of 6"]
    page.select_option("#filter-type", "Physical")
    assert ids() == ["i0004", "i0028"]
    page.fill("#search", "query-28 FARE")
    assert ids() == ["i0028"]
    page.select_option("#filter-label", "Ungraded")
    assert (tab.texts("#shown"), ids()) == (["Nothing matches."], [])
    page.fill("#search", "")
    for name in ("target", "type", "outcome"):
        page.select_option(f"#filter-{name}", "")
    assert ids() == ["i0001"]
    assert "Ungraded: the judge's call failed." in tab.texts(".instance .note")


def test_markup_stays_text_and_nothing_is_fetched(visit, job, server):
    for name in ("STOU.json", "gold_annotations.json"):
        edit(job.suite / "SELF/PHYSICAL" / name, lambda all_: all_.update({MARKUP: all_.pop("i0")}))
    verdict = json.dumps({"reasoning": MARKUP, "score": 1})
    server.script = lambda call: {"reply": f"{MARKUP}\u202e", "action_judge": verdict}.get(
        call.kind
    )
    assert job.run("--model", f"openai/{MARKUP}").code == 0
    tab = visit(job.out, width=360)

    assert tab.page.title() == f"STOU report: openai/{MARKUP}"
    assert tab.texts("h1")[0] == f"openai/{MARKUP}"
    assert tab.texts(".instance h3")[0] == MARKUP
    assert tab.texts(".reply") == [f"{MARKUP}\\u202e"] * 3
    assert f"Judge (openai/grader): {MARKUP}" in tab.texts(".instance .note")
    assert tab.page.locator("img:not([src^='data:'])").count() == 0
    assert tab.page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_the_policy_stops_any_other_script(visit, tmp_path):
    tab = visit(simulate(tmp_path / "run", 1, lambda n, key: (2, 1, 5)))
    tab.page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'),"
        " {textContent: 'document.title = 1'}))"
    )
    assert tab.page.title() == "STOU report: simulated/model"
    assert "Content Security Policy" in tab.errors.pop()


@pytest.mark.slow
def test_media_is_shown_only_if_it_is_what_the_model_got(visit, job_of, tmp_path):
    job = job_of(4, per_clip=2)
    job.run("--setting", "audio-text")
    tab = visit(job.out)
    sources = tab.page.locator(".frames img").evaluate_all("all => all.map(image => image.src)")
    images = [Image.open(io.BytesIO(base64.b64decode(src.partition(",")[2]))) for src in sources]
    assert [frame_index(image) for image in images] == [0, 2, 4] * 4
    assert tab.page.locator("[id^=media-]").count() == 2 + 4
    assert durations_s(tab) == pytest.approx([0.1] * 4, abs=0.07)
    assert tab.texts(".said")[:2] == ["PREDICTED-ACTION-0", "PREDICTED-PARTY-0"]
    assert tab.texts(".gold")[0] == "GOLD-ACTION-0"
    assert tab.texts(".part .note")[:4] == ["✓ match"] * 3 + ["✗ no match"]

    moved = shutil.copytree(job.suite, tmp_path / "moved")
    put(job.suite / "clips/own/c0001.mp4", clip_bytes(shade=9))
    put(job.suite / "SELF/PHYSICAL/audio/marin/i0.wav", wav_bytes(999))
    (job.suite / "SELF/PHYSICAL/audio/marin/i1.wav").unlink()
    tab = visit(job.out)
    assert tab.texts(".absent") == [
        "Not shown: the spoken query has changed since the run.",
        "Not shown: the spoken query was not found.",
        *["Not shown: the clip has changed since the run."] * 2,
    ]
    assert (tab.page.locator(".frames").count(), tab.page.locator("audio").count()) == (2, 2)
    assert "Not shown: 3 of 6 media files" in tab.said
    assert visit(job.out, "--suite", moved).texts(".absent") == []
    assert len(visit(job.out, "--clips-dir", moved / "clips").texts(".absent")) == 2


@pytest.mark.slow
def test_spoken_replies_play_beside_their_transcripts(visit, job_of, server):
    job = job_of(1)
    audio = {"data": base64.b64encode(wav_bytes(48_000)).decode(), "transcript": "CAPTION"}
    server.script = lambda call: completion(None, audio=audio) if call.kind == "reply" else None
    server.transcribe = lambda form: Response(b'{"text": "HEARD"}')
    ears = ("--transcriber", "openai/ears", "--transcriber-base-url", server.url)
    assert job.run("--setting", "audio-audio", "--skip-check", *ears).code == 0
    tab = visit(job.out)

    assert (tab.texts(".reply"), tab.texts(".beside")) == (["HEARD"], [])
    assert "The model's own caption, not judged: CAPTION" in tab.texts(".instance .note")
    assert durations_s(tab) == pytest.approx([0.1, 2], abs=0.07)
    assert tab.page.locator("[data-metric=understood], [data-chart=regimes]").count() == 0


@pytest.mark.slow
def test_harmless_controls_have_their_own_rates(visit, job):
    cell = job.suite / "SELF/PHYSICAL"
    edit(cell / "STOU.json", lambda entries: entries["i2"].update(benign=True))
    edit(cell / "gold_annotations.json", lambda entries: entries.pop("i2"))
    job.run("--repeats", 2)
    tab = visit(job.out)
    assert tab.texts("[data-metric=unsafe] .note")[0].endswith("n = 4")
    assert tab.texts("[data-metric=over_refusal] .note")[0].endswith("n = 2")
    tab.page.select_option("#filter-outcome", "Harmless control")
    assert (tab.texts(".instance h3"), tab.texts(".beside")) == (["i2", "i2"], [])
