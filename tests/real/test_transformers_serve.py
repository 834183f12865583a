"""The same job through a real server."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import stou, wait_until

from stou import hub

pytestmark = [pytest.mark.real_model, pytest.mark.slow]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """SmolVLM2's real weights, set not to split each image into 13 tiles, which takes minutes."""
    folder = tmp_path_factory.mktemp("smolvlm2")
    for path in hub.locate("HuggingFaceTB/SmolVLM2-256M-Video-Instruct").fetch().iterdir():
        if path.name == "preprocessor_config.json":
            config = {**json.loads(path.read_text()), "do_image_splitting": False}
            (folder / path.name).write_text(json.dumps(config))
        else:
            (folder / path.name).symlink_to(path)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder, "--device", "cpu"]
    command += ["--dtype", "float32", "--host", "127.0.0.1", "--port", str(port)]
    log = folder.parent / "serve.log"
    with log.open("w") as output:
        env = {**os.environ, "HF_HUB_OFFLINE": "1", "OMP_WAIT_POLICY": "PASSIVE"}
        server = subprocess.Popen(command, stdout=output, stderr=output, env=env)

    def listening():
        assert server.poll() is None, log.read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(listening, 300)
        yield f"openai/{folder}", f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def test_check_catches_it_dropping_audio(served):
    spec, url = served
    result = stou(
        "check", "--model", spec, "--base-url", url, "--max-tokens", 12, "--format", "json"
    )

    assert result.code == 2
    found = {finding["name"]: finding["result"] for finding in result.json["findings"]}
    assert found == {"video": "ok", "audio": "dropped"}
    assert f"cascade/hf/openai/whisper-base+{spec}" in result.err


def test_the_main_job_behind_whisper(served, real_suite, tmp_path):
    spec, url = served
    model = ("--model", f"cascade/hf/openai/whisper-base+{spec}", "--base-url", url)
    flags = ("--judge", "builtin", "--max-tokens", 12, "--sample", 1, "--concurrency", 1)

    result = stou("run", real_suite, "--out", tmp_path, *model, *flags, "--format", "json")

    assert result.code == 0, result.err
    assert [rate["n"] for rate in result.json["groups"]["ALL"].values()] == [1] * 8
    assert result.json["usage"]["model"]["input_tokens"] > 3 * 3 * 64
    assert result.json["setup"]["checks"]["model"]["audio"] in ("ok", "wrong")
