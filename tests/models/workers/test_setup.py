"""What a user must do before a worker runs, and what names its answers."""

import ast
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support.suites import put
from support.worker_envs import NAMES, PROBE, SPOKEN, SYSTEM, ask

from stou.errors import StouError
from stou.models import workers
from stou.models.interface import FatalError, ModelOptions
from stou.models.registry import open_model


@pytest.mark.parametrize("name", NAMES)
def test_without_an_environment_the_error_says_how_to_make_one(env, name):
    with pytest.raises(StouError, match="--worker-python") as raised:
        env.open(name, worker_python=None).verify()
    commands = [shlex.split(line) for line in str(raised.value).splitlines()[1:-1]]
    assert commands[0] == ["python3.10", "-m", "venv", f".venv-{name}"]
    lines = Path(commands[1][-1]).read_text("utf-8").splitlines()
    pins = [line.partition("#")[0].strip() for line in lines if not line.startswith("#")]
    assert any(pin.startswith("transformers==") for pin in pins)
    assert all(re.fullmatch(r"[\w\[\]-]+==[\w.]+", pin) for pin in pins)
    assert any(pin.startswith("librosa==") for pin in pins) or name != "vita-1.5"
    pinned = {"vita-1.5": ["35d064a"], "baichuan-omni-1.5": ["51f55ff"]}.get(name, [])
    assert [words[-1][:7] for words in commands if "checkout" in words] == pinned


@pytest.mark.parametrize(
    ("name", "authors"), [*zip(NAMES, ("OpenBMB", "OpenBMB", "OpenGVLab", "Baichuan"), strict=True)]
)
def test_no_code_runs_without_consent(env, name, authors):
    model = env.open(name, trust_remote_code=False)
    for attempt in (model.verify, model.load, lambda: ask(model)):
        with pytest.raises(StouError, match=f"by .*{authors}.*--trust-remote-code"):
            attempt()
    assert not env.seen("start")


def test_a_missing_checkout_is_named_where_it_is_needed(env):
    shutil.rmtree(env.root / "env" / "Baichuan-Omni-1.5")
    env.open("baichuan-omni-1.5").verify()
    with pytest.raises(StouError, match=r"git clone https://\S+ .*env/Baichuan-Omni-1\.5"):
        env.open("baichuan-omni-1.5", speak=True).verify()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"device": "cpu"}, "needs an NVIDIA GPU"),
        ({"device": "cuda:1"}, "not among CUDA_VISIBLE_DEVICES=3"),
        ({"base_url": "http://127.0.0.1:1/v1"}, "takes no --base-url"),
        ({"worker_python": Path("no-such-python")}, "no-such-python is not a file"),
    ],
)
def test_bad_options_are_explained(env, monkeypatch, options, reason):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    with pytest.raises(StouError, match=reason):
        env.open(**options).verify()


@pytest.mark.parametrize(
    ("name", "reason"),
    [("vita", "Choose from"), ("vita-1.5@", "Choose from"), ("vita-1.5=nowhere", "no config.json")],
)
def test_bad_names_are_explained(name, reason):
    with pytest.raises(StouError, match=reason):
        open_model(f"worker/{name}", ModelOptions())


def test_speech_must_be_announced(env):
    with pytest.raises(FatalError, match="without its speech weights"):
        ask(env.open(), SPOKEN)


def test_the_identity_follows_weights_and_code_but_not_their_place(env):
    def identity(**options):
        return json.dumps(env.open("vita-1.5", **options).info.identity)

    seen = [identity()]
    assert "clips" not in seen[0]
    assert "extra" not in seen[0]
    env.weights = env.weights.rename(env.weights.with_name("moved"))
    assert identity(timeout_s=1, device="cuda:1") == seen[0]
    for path in (
        env.weights / "modeling.py",
        env.weights / "vita_tts_ckpt" / "decoder" / "final.pt",
        env.weights.with_name("InternViT-300M-448px") / "model.safetensors",
        env.root / "env" / "VITA" / "vita" / "conversation.py",
    ):
        put(path, b"changed")
        seen.append(identity())
    seen += [identity(temperature=0), identity(max_tokens=9), identity(extra={"top_k": 1})]
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize(
    ("name", "options", "changed"),
    [
        ("minicpm-o-2.6", {}, True),
        ("minicpm-o-4.5", {}, True),
        ("minicpm-o-4.5", {"hears": True}, False),
        ("minicpm-o-4.5", {"hears": True, "speak": True}, False),
        ("minicpm-o-4.5", {"extra": {"use_tts_template": True}}, False),
        ("baichuan-omni-1.5", {"hears": True}, False),
        ("baichuan-omni-1.5", {"hears": True, "speak": True}, True),
        ("vita-1.5", {}, False),
    ],
)
def test_released_calls_are_reused_where_their_prompt_is_the_same(env, name, options, changed):
    released = {"model", "revision", "vision_revision", "code_revision", "extra"}
    released |= {"temperature", "max_tokens"}
    assert bool(env.open(name, **options).info.identity.keys() - released) == changed


def test_hub_weights_are_pinned_and_fetched_with_their_code(env, monkeypatch):
    commit, asked = "c0ffee" * 6, []

    def download(repo, file, revision):
        asked.append((repo, revision))
        return f"snapshots/{commit}/{file}"

    def snapshot(repo, revision, ignore_patterns):
        asked.append((repo, revision))
        assert not {"*.py", "*.pt", "*.wav", "*.onnx", "*.yaml"} & set(ignore_patterns)
        return str(env.weights)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    env.spec = lambda name: f"worker/{name}@v1"
    model = env.open("minicpm-o-4.5")
    assert model.info.identity["revision"] == commit
    assert ask(model).served == commit[:12]
    assert asked == [("openbmb/MiniCPM-o-4_5", "v1"), ("openbmb/MiniCPM-o-4_5", commit)]


def test_the_preview_summarises_media(env):
    preview = env.open().preview(PROBE)
    assert preview["system"] == SYSTEM
    assert preview["user"] == ["<3 frames>", "<user_query>", "<1.0 s of audio>", "</user_query>"]


def test_the_worker_is_python_3_10_and_imports_nothing_of_ours():
    files = list((Path(workers.__file__).parent / "inside").glob("*.py"))
    assert files
    for path in files:
        tree = ast.parse(path.read_text("utf-8"), feature_version=(3, 10))
        imports = [n for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)]
        assert not [node for node in imports if re.search(r"\bstou\b", ast.unparse(node))]
