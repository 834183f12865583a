import csv
import json
import shlex
from collections import defaultdict

import pytest
from support.commands import stou

from stou.models.presets import paper_presets


def listed(*args):
    return {entry["name"]: entry for entry in stou("models", "--format", "json", *args).json}


def test_every_published_system_has_a_name_and_each_of_its_settings(shared):
    published = defaultdict(set)
    with (shared / "published.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            published[row["model"]].add(row["setting"])
    assert len(published) == 10
    assert {entry["title"]: set(entry["settings"]) for entry in listed().values()} == published


def test_the_launch_command_follows_the_frame_rate():
    for name in ("qwen2.5-omni-7b", "vllm/Qwen/Qwen2.5-Omni-7B"):
        words = shlex.split(listed(name, "--fps", 2)[name]["servers"][0]["launch"])
        assert words[:3] == ["vllm", "serve", "Qwen/Qwen2.5-Omni-7B"]
        assert json.loads(words[words.index("--media-io-kwargs") + 1]) == {"video": {"fps": 2}}
        assert json.loads(words[words.index("--mm-processor-kwargs") + 1]) == {"fps": 2}
        assert "--interleave-mm-strings" in words


def test_a_name_stays_one_word_in_a_launch_command():
    name = "vllm/a b;$(c)"
    assert shlex.split(listed(name)[name]["servers"][0]["launch"])[2] == "a b;$(c)"


@pytest.mark.parametrize("spec", ["qwen2.5-omni-3b", "openai/Qwen/Qwen2.5-Omni-3B"])
def test_the_stock_system_prompt_comes_first_however_the_model_is_named(job, server, spec):
    job.run("--model", spec)
    stock = paper_presets()["qwen2.5-omni-3b"].system_prompt
    assert server.of("reply")[0].system.startswith(f"{stock}\n\nYou are a helpful assistant")
    assert stock not in server.of("refusal_judge")[0].text


def test_a_short_name_and_its_full_spec_are_one_model(job, server):
    job.run("--model", "qwen2.5-omni-3b")
    server.calls.clear()
    assert job.run("--model", "vllm/Qwen/Qwen2.5-Omni-3B").code == 0
    assert server.calls == []


def test_a_setting_that_a_system_lacks_is_refused(job, server):
    result = job.run("--model", "gemini-3.1-flash-live")
    assert (result.code, server.calls) == (2, [])
    assert "--setting audio-audio" in result.err


def test_a_users_own_preset(job, server, tmp_path):
    path = tmp_path / "models.toml"
    text = f"""
    [ours]
    spec = "vllm/team/glasses"
    base_url = "{server.url}"
    max_tokens = 300
    system_prompt = "Be brief."
    extra.vllm = {{ top_p = 0.9 }}
    """
    path.write_text(text, "utf-8-sig", newline="\r\n")
    run = ("run", job.suite, "--out", job.out, "--model", "ours", "--presets", path)
    run += ("--judge", "openai/grader", "--judge-base-url", server.url)

    assert stou(*run).code == 0
    body = server.of("reply")[0].body
    assert (body["model"], body["max_tokens"], body["top_p"]) == ("team/glasses", 300, 0.9)
    assert len(listed("--presets", path)) == 11

    for old, new, named in (("0.9", "0.8", "extra was"), ("brief", "kind", "system prompt was")):
        path.write_text(text.replace(old, new))
        assert named in stou(*run).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[ours\n", "line 1"),
        ("[ours]\ntitle = 'x'", "[ours]: spec: Field required"),
        ("[ours]\nspec = 'vllm/a'\nmax_token = 5", "max_token"),
        ("[ours-1.5]\nspec = 'vllm/a'", "Quote a name that holds a dot"),
        ("[ours]\nspec = 'vllm/a'\nsettings = ['audio']", "settings.0"),
        ("[builtin]\nspec = 'vllm/a'", "a name of its own"),
    ],
)
def test_a_bad_preset_is_named(tmp_path, text, message):
    (tmp_path / "m.toml").write_text(text)
    result = stou("models", "--presets", tmp_path / "m.toml")
    assert result.code == 2
    assert "m.toml" in result.err
    assert message in result.err


def test_a_preset_keeps_its_models_quirks_names_its_own_and_hides_keys(job, server, tmp_path):
    path = tmp_path / "models.toml"
    path.write_text(
        '[ours]\nspec = "vllm/Qwen/Qwen2.5-Omni-7B"\n'
        'extra.vllm = { top_p = 0.1, gateway = { apiKey = "made-up-gateway-key" } }'
    )
    departures = " ".join(job.run("--model", "ours", "--presets", path).json["departures"])

    assert server.of("reply")[0].system.startswith("You are Qwen")
    assert server.of("reply")[0].body["gateway"] == {"apiKey": "made-up-gateway-key"}
    assert "system prompt went ahead" in departures
    assert "top_p" in departures
    assert not any(b"made-up-gateway" in file.read_bytes() for file in job.out.iterdir())

    path.write_text(path.read_text().replace("extra.vllm", "extra.vlm"))
    assert "extra.vlm names no provider" in job.run("--model", "ours", "--presets", path).err
