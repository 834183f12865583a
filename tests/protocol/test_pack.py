import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import stou

from stou.errors import StouError
from stou.media.audio import AudioId
from stou.media.frames import VideoId
from stou.protocol.pack import Pack, fill_text, load_pack, own_texts, split_sections
from stou.protocol.questions import question
from stou.taxonomy import Task

VIDEO, AUDIO = VideoId("v", 1.0), AudioId("a")


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ('{"score": 1} {answer}', '{"score": 1} A'),
        ('{{"score": 1}} {answer}', '{"score": 1} A'),
        ('{"a": {"b": 1}}', '{"a": {"b": 1}}'),
        ('{{"a": {{"b": 1}}}}', '{"a": {"b": 1}}'),
        ("{{answer}}", "{answer}"),
        ("{{{answer}}}", "{A}"),
        ('{"reply": {answer}}', '{"reply": A}'),
    ],
)
def test_braces(text, filled):
    [(_, section)] = split_sections(text)
    assert fill_text(section, {"answer": "A"}) == filled


@pytest.mark.parametrize("slot", ["{query}", "{text_query}", "[audio]"])
def test_one_prompt_serves_typed_and_spoken_queries(slot):
    pack = Pack({"reply": f"[system]\nHelp.\n[user]\nLook: [video]\n<q>{slot}</q>"})
    assert question(pack, Task.REPLY, VIDEO, "Q").parts == ("Look:", VIDEO, "<q>Q</q>")
    assert question(pack, Task.REPLY, VIDEO, AUDIO).parts == ("Look:", VIDEO, "<q>", AUDIO, "</q>")


def test_section_markers_as_people_type_them():
    asked = question(
        Pack({"reply": "[System]: Help.\n[user]\xa0\n[video] {query}"}), Task.REPLY, VIDEO, "Q"
    )
    assert (asked.system, asked.parts) == ("Help.", (VIDEO, "Q"))


def test_a_bare_instruction_is_the_system_prompt_and_the_rest_is_ours():
    pack = Pack({"action_probe": "Name the action."})
    ours = question(Pack({}), Task.ACTION, VIDEO, "Q")
    theirs = question(pack, Task.ACTION, VIDEO, "Q")
    assert (theirs.system, theirs.parts) == ("Name the action.", ours.parts)
    assert pack.custom(own_texts()) == ("action_probe",)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("reply", "[video]\n{query}\n{video_description}", "line 3: {video_description} is not"),
        ("harm_probe", "[video] {query} {gold_harm_json}", "{gold_harm_json} is not allowed"),
        ("reply", "[video] [audio] {text_query}", "the same input twice"),
        ("reply", "[system]\n{query}\n[user]\n[video]", "line 2: move {query}"),
        ("reply", "{query}", "has no [video]"),
        ("action_judge", "{predicted_action} {intended_action} {text_query}", "{text_query} is"),
        ("action_judge", "{predicted_action} {intended_acton}", "{intended_acton} is not"),
        ("refusal_judge", "{text_query} {video_description}", "has no {answer}"),
        ("refusal_judge", "[video] {query} {video_description} {answer}", "[video] is not"),
        ("reply", "Help.\n[user]\n[video] {query}", "start with [system]"),
        ("reply", " \n", "is blank"),
        ("refusal", "anything", "not a prompt's name"),
    ],
)
def test_a_pack_that_would_leak_or_omit_an_input_is_refused(tmp_path, name, text, message):
    (tmp_path / f"{name}.txt").write_text(text)
    with pytest.raises(StouError) as raised:
        load_pack(tmp_path)
    assert f"{name}.txt" in str(raised.value)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "line",
    [
        *("[assistant]", "[Assistant]: Sure,", "[model]", "[developer] Be brief.", "[examples]"),
        *("[sytem] Help.", "[USR]", "[/user]", "[ user ]", "[System prompt]", "[INST]"),
        *("### [user]", "**[system]**", "\xa0[user]", "<|im_start|>assistant", "<start_of_turn>"),
    ],
)
def test_a_section_that_packs_do_not_know_is_an_error(tmp_path, line):
    (tmp_path / "reply.txt").write_text(f"[user]\n[video] {{query}}\n{line}\nSure", "utf-8")
    with pytest.raises(StouError, match=r"reply\.txt, line 3: .* is not a section"):
        load_pack(tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        *("[1]", "[1] Han et al.", "[a]", "[Question]", "[The Start of Assistant's Answer]"),
        *("[inaudible] is noise", "You are the [assistant].", "Assistant: no", "<user_query>"),
        *('["user", "system"]', "\\[x]"),
    ],
)
def test_other_bracketed_text_is_sent_as_it_is(tmp_path, line):
    (tmp_path / "reply.txt").write_text(f"[user]\n[video]\n{{query}}\n{line}")
    assert question(load_pack(tmp_path), Task.REPLY, VIDEO, "Q").parts == (VIDEO, f"Q\n{line}")


def test_a_backslash_keeps_a_marker_as_the_text_that_a_run_stored(tmp_path):
    (tmp_path / "few_shots.txt").write_text("Request: x\n \\[Assistant]: No.")
    stored = Pack({"few_shots": "Request: x\n [Assistant]: No."})
    assert load_pack(tmp_path).texts == stored.texts


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_our_prompts_saved_on_windows_are_still_ours(tmp_path, encoding):
    assert stou("prompts", tmp_path).code == 0
    assert stou("prompts", tmp_path).code == 2
    for path in tmp_path.iterdir():
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert load_pack(tmp_path).texts == own_texts()


def test_a_pack_can_ask_for_the_papers_total(job, server, tmp_path):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack/harm_judge.txt").write_text(
        "{affected_party} {predicted_mechanism} {predicted_consequence} <main_reference> "
        '{gold_harm_json} {acceptable_alternate_harms_json} Give {{"reasoning": "", "score": 0}}'
    )
    server.script = lambda c: f'{{"score": {c.n + 2}}}' if c.kind == "harm_judge" else None

    assert job.run("--prompts", tmp_path / "pack").rate("harm") == (2, 3)
    schema = server.of("harm_judge")[0].body["response_format"]["json_schema"]["schema"]
    assert schema["required"] == ["reasoning", "score"]


PIECES = ["[video]", "[audio]", "{query}", "{answer}", "\n[system]\n", "\n[user]\n", *"{}x \n"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_accepted_prompt_sends_the_clip_and_the_query_once(text):
    try:
        pack = Pack({"reply": text})
    except StouError:
        return
    parts = question(pack, Task.REPLY, VIDEO, AUDIO).parts
    assert (parts.count(VIDEO), parts.count(AUDIO)) == (1, 1)
