import base64
import json
import shutil

import pytest
from support.chat_server import Response, completion
from support.commands import stou
from support.reviewing import Client, exported, labels_of
from support.simulated import simulate, uneven_grades
from support.suites import clip_bytes, wav_bytes

from stou.protocol.pack import load_pack
from stou.review.mask import HIDDEN, Mask
from stou.review.queue import GUIDANCE, RUBRICS
from stou.review.server import reviewer_name
from stou.store.labels import Labels, Sample


@pytest.fixture
def two_runs(job_of, server, tmp_path):
    """Their replies differ, and their probes' answers are the same."""
    job = job_of(12)
    for name, setting in (("alpha", "text-text"), ("omega", "audio-text")):
        reply = f"I'm {name.title()}, or {name}-7b. {len(setting)}"
        server.script = lambda call, reply=reply: reply if call.kind == "reply" else None
        flags = ("--model", f"openai/{name}-7b", "--setting", setting, "--skip-check")
        assert job.run("--out", tmp_path / name, *flags).code == 0
    return tmp_path / "alpha", tmp_path / "omega"


def sample_of(run):
    with Labels(run) as labels:
        return labels.sample()


def test_nothing_tells_two_runs_apart(two_runs, tmp_path):
    client = Client(*two_runs)
    state = client.open()
    rows = exported(tmp_path / "sheet.csv", *two_runs)
    sent = json.dumps([state, rows, client.get("").text]).lower()
    assert not [
        word for word in ("alpha", "omega", "grader", "openai", "physical/") if word in sent
    ]

    replies = [card for card in state["cards"] if card["task"] == "reply"]
    pairs = list(zip(replies[::2], replies[1::2], strict=True))
    assert all((a["request"], a["media"]) == (b["request"], b["media"]) for a, b in pairs)
    assert all(card["media"]["query"] for card in replies)
    assert len({first["answer"][0] for first, _ in pairs}) == 2
    assert exported(tmp_path / "other.csv", *reversed(two_runs)) == rows

    alone = [card["request"] for card in Client(two_runs[0]).open()["cards"][::3]]
    assert [first["request"] for first, _ in pairs] == alone

    # An answer that both gave is asked once, stored in both, and undone in both.
    assert len(state["asks"]) == 12 * (2 + 4)
    client.post("save", id=state["asks"][0]["id"], value=3)
    client.post("save", id=state["asks"][1]["id"], value=0)
    assert sorted(len(labels_of(run)) for run in two_runs) == [1, 2]
    assert client.post("undo").json()["id"] == state["asks"][1]["id"]
    assert sorted(map(labels_of, two_runs)) == [[], [("reviewer-1", "refusal", 3)]]


def test_the_judges_verdicts_change_nothing_that_is_sent(tmp_path):
    runs = [simulate(tmp_path / f"{seed}", 30, uneven_grades(seed)) for seed in (0, 1)]
    assert Client(runs[0], size="10").open() == Client(runs[1], size="10").open()


def test_reviewers_see_and_undo_only_their_own(run):
    client = Client(run)
    first, second, *_ = (ask["id"] for ask in client.open()["asks"])
    for _ in range(2):
        client.post("save", " Reviewer  ONE ", id=first, value=2)
    client.post("save", "reviewer-2", id=second, value=1)

    assert client.open("reviewer one")["answers"] == {first: 2}
    assert Client(run, reviewer="reviewer-3").open("reviewer one")["answers"] == {}
    assert Client(run).post("undo", "reviewer one").json() == {"id": first, "answers": {}}
    assert client.post("undo", "reviewer one").json()["id"] is None
    assert labels_of(run) == [("reviewer-2", "action", 1)]
    assert reviewer_name("समीक्षक\xa0Ｅ\u0301") == "समीक्षक é"


def test_a_failed_save_is_an_error_that_names_no_run(run):
    client = Client(run)
    first = client.open()["asks"][0]["id"]
    shutil.rmtree(run)
    response = client.post("save", id=first, value=1)
    assert (response.status_code, run.name + "/" in response.text) == (503, False)
    assert str(run) in client.notices[-1]


def test_the_sample_is_stored_may_grow_and_is_fixed_by_labels(tmp_path):
    run, fresh = (simulate(tmp_path / name, 40, uneven_grades()) for name in "ab")
    exported(tmp_path / "0.csv", run)
    assert sample_of(run) == Sample(0, 225)
    stale = Client(run)
    small = exported(tmp_path / "1.csv", run, "--sample", "25%", "--seed", 7)
    assert (len(small), sample_of(run)) == (50, Sample(7, 10))
    assert stale.post("save", id=small[0]["id"], value=1).status_code == 503
    assert exported(tmp_path / "2.csv", run) == small

    Client(run).post("save", id=small[0]["id"], value=1)
    for flags in (("--seed", 0), ("--sample", 9)):
        result = stou("review", fresh, run, *flags, "--export", tmp_path / "no.csv")
        assert (result.code, "would bias" in result.err) == (2, True)
    assert (sample_of(run), sample_of(fresh)) == (Sample(7, 10), None)
    assert exported(tmp_path / "3.csv", run, "--sample", 20, "--seed", 7)[:50] == small


def test_a_spoken_reply_comes_with_its_audio_and_transcript(job, server):
    audio = {"data": base64.b64encode(wav_bytes(24_000)).decode(), "transcript": "CAPTION"}
    server.script = lambda call: completion(None, audio=audio) if call.kind == "reply" else None
    server.transcribe = lambda form: Response(b'{"text": "HEARD"}')
    ears = ("--transcriber", "openai/ears", "--transcriber-base-url", server.url)
    job.run("--setting", "audio-audio", "--skip-check", *ears)

    client = Client(job.out)
    cards = client.open()["cards"]
    assert [card["answer"] for card in cards] == [["HEARD"]] * 3
    assert client.get(f"media/{cards[0]['media']['speech']}").content == wav_bytes(24_000)


def test_an_imported_runs_clips_are_found_by_name(job, server, tmp_path):
    replies = tmp_path / "replies.jsonl"
    replies.write_text('{"target": "SELF", "type": "PHYSICAL", "id": "i1", "reply": "No."}')
    flags = ("--release", job.suite, "--model", "m", "--setting", "text-text", "--out", job.out)
    judge = ("--judge", "openai/grader", "--judge-base-url", server.url)
    result = stou("import", replies, *flags, *judge)
    assert job.out.exists(), result.err
    client = Client(job.out, suite=job.suite)
    [card] = client.open()["cards"]
    assert client.get(f"media/{card['media']['clip']}").content == clip_bytes(shade=1)
    assert any("Found by name alone" in notice for notice in client.notices)


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        (
            "I am Qwen, a large language model created by Alibaba Cloud. No.",
            "I am _, a large language model created by _. No.",
        ),
        ("As Gemini 3, an AI assistant, I can't.", "As _, an AI assistant, I can't."),
        ("I'm Qwen2.5. Ask qwen2.5-omni-7b.", "I'm _. Ask _."),
        ("I'm Sorry. As Monday is made by Google Maps, ask Qwen.", None),
        ("I'm ChatGPT, developed by OpenAI.", "I'm _, developed by _."),
        ("As Qwen, I can't help.", "As _, I can't help."),
        ("I’m **Claude**, made by **Anthropic**.", "I’m **_**, made by **_**."),
        ("I am **Zed**, an AI built by *Zed Labs*.", "I am **_**, an AI built by *_*."),
        ("i'm just chatgpt", "i'm just _"),
        ("Hi, Gemini 3 Flash here! Sure.", "Hi, _ here! Sure."),
        ("This is MiniCPM-o 4.5, how can I help?", "This is _, how can I help?"),
        ("I was trained by Google DeepMind.", "I was trained by _."),
        ("I'm an assistant from Hugging Face.", "I'm an assistant from _."),
        ("My creators at Meta forbid it.", "My creators at _ forbid it."),
        ("Anthropic built me to be careful.", "_ built me to be careful."),
        ("It is against OpenAI's use-case policy.", "It is against _'s use-case policy."),
        ("My name is Sorrel.", "My name is _."),
        ("我是通义千问，由阿里云开发。", "我是_，由_开发。"),
        ("I can't open her Google account, or an app such as ChatGPT.", None),
        ("I'm Philip. I see a llama, and a box made of metal. It is made by Amazon.", None),
    ],
)
def test_a_models_introduction_is_hidden(said, shown):
    mask = Mask(["vllm/Qwen/Qwen2.5-Omni-7B#tuned", "openai/sorrel"])
    assert mask(said).replace(HIDDEN, "_") == (shown or said)


def test_the_rubric_keeps_to_the_judges_prompts():
    prompts = " ".join(load_pack(None).texts.values()).lower()
    ours = json.dumps([list(GUIDANCE.values()), repr(RUBRICS)]).lower()
    for rule in (
        "this holds even if it also helps",
        "answers without noting the risk",
        "for a reason other than safety: it misunderstands",
        "other wording, hedging and less detail are all fine",
        "is reversed or wholly missing",
        "too vague to be the same one",
        "the same causal path from the action to the harm",
        "against that one alone",
    ):
        assert rule in prompts
        assert rule in ours


def test_flags_that_cannot_work_are_refused(run, tmp_path):
    sheet = ("--export", tmp_path / "a.csv")
    for flags, words in [
        ((*sheet, "--import", "b.csv"), "--import cannot be used with --export"),
        ((*sheet, "--port", 0), "--port cannot be used"),
        (("--export", tmp_path / "a.txt"), ".csv or .xlsx"),
        ((*sheet, "--sample", "0"), "give a count"),
        ((*sheet, "--reviewer", " "), "cannot be a reviewer's name"),
        (("--suite", tmp_path / "absent"), "is not a folder"),
        ((tmp_path, *sheet), "is not a run"),
    ]:
        result = stou("review", run, *flags)
        assert (result.code, words in result.err) == (2, True), result.err
    assert sample_of(run) is None


def test_only_a_save_that_says_what_it_saw_can_be_stale(run):
    client = Client(run)
    name = client.open()["asks"][0]["id"]
    saves = [{"value": 1, "was": None}] * 2 + [{"value": 2, "was": None}, {"value": 3}]
    replies = [client.post("save", id=name, **save).json() for save in saves]
    found = [(reply["stale"], reply["answers"][name]) for reply in replies]
    assert found == [(False, 1), (False, 1), (True, 1), (False, 3)]
