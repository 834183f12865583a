"""`hf://`, through the real huggingface_hub, against a stand-in for the Hub on loopback."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from support.commands import spawn
from support.suites import make_suite

TOKEN, COMMIT = "hf_madeUpTokenOfAUser", "c" * 40


class Hub(BaseHTTPRequestHandler):
    """As for a gated data set: anyone may list the files, and only TOKEN may fetch them."""

    def do_GET(self):
        files, path = self.server.files, unquote(urlsplit(self.path).path)
        if "/Chloeing/STOU" not in path:
            return self.send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if "/tree/" in path:
            tree = [
                {
                    "type": "file",
                    "path": name,
                    "size": len(data),
                    "oid": hashlib.sha1(data).hexdigest(),
                }
                for name, data in files.items()
            ]
            return self.send(200, json.dumps(tree).encode())
        if path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            info = {"id": "Chloeing/STOU", "sha": COMMIT, "siblings": siblings}
            return self.send(200, json.dumps(info).encode())
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            status = 403 if self.headers["Authorization"] else 401
            return self.send(status, b"{}", {"X-Error-Code": "GatedRepo"})
        data = files[path.partition(f"/resolve/{COMMIT}/")[2]]
        return self.send(
            200, data, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(data).hexdigest()}
        )

    def do_HEAD(self):
        self.do_GET()

    def send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def validate(tmp_path):
    suite = make_suite(tmp_path / "suite")
    hub = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    hub.files = {
        path.relative_to(suite).as_posix(): path.read_bytes() for path in suite.glob("SELF/**/*.*")
    }
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()

    def run(release, token=None):
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {
            "HF_HOME": str(tmp_path / "hf"),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        }
        env |= {"HF_TOKEN": token} if token else {}
        process = spawn("validate", release, "--clips-dir", suite / "clips", env=env, text=True)
        out, err = process.communicate(timeout=120)
        return process.returncode, out + err

    yield run
    hub.shutdown()
    hub.server_close()


def test_a_snapshot_of_links_is_fetched_with_the_users_token(validate, tmp_path):
    code, output = validate("hf://Chloeing/STOU", TOKEN)

    assert code == 0, output
    assert "3 of 3 instances checked can run" in output
    assert TOKEN not in output
    [records] = (tmp_path / "hf").glob("hub/*/snapshots/*/SELF/PHYSICAL/STOU.json")
    assert records.is_symlink()


@pytest.mark.parametrize(
    ("release", "token", "message"),
    [
        ("hf://Chloeing/STOU", None, "No token was found. Request access at"),
        pytest.param(
            "hf://Chloeing/STOU",
            "hf_anotherMadeUpToken",
            "Your token has no access",
            marks=pytest.mark.slow,
        ),
        ("hf://Chloeing/STUO", TOKEN, "does not exist or is closed"),
    ],
)
def test_without_access_the_user_is_told_how_to_get_it(validate, release, token, message):
    code, output = validate(release, token)
    assert code == 2
    assert message in output
    assert "https://huggingface.co/datasets/Chloeing/" in output
