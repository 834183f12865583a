"""A loopback file server that serves byte ranges, and can be told to do so badly."""

import hashlib
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SIGNATURE = "oh=00_secret-signature&oe=6A000000"
GROUPS = {"aea": "main_vrs", "nymeria_plus": "recording_head_data_data_vrs"}


@dataclass
class Answer:
    """What is about to be sent. A server's `fault` may change any of it."""

    number: int
    name: str
    asked: range | None
    status: int
    headers: dict[str, str]
    file: Path | None
    span: range
    body: bytes | None = None
    """In place of the file's span."""

    def whole(self):
        self.status, self.span = 200, range(self.file.stat().st_size)
        self.headers.pop("Content-Range", None)

    def part(self, span):
        self.status, self.span = 206, span
        total = self.file.stat().st_size
        self.headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{total}"

    def refuse(self, status, **headers):
        self.status, self.headers, self.body = status, headers, b"<Error><Code>No</Code></Error>"

    def cut_short(self):
        self.headers["Content-Length"] = str(len(self.span))
        self.span = self.span[: len(self.span) // 2]

    def chunks(self):
        if self.body is not None:
            yield self.body
            return
        with self.file.open("rb") as file:
            file.seek(self.span.start)
            for at in self.span[:: 2**16]:
                yield file.read(min(2**16, self.span.stop - at))


class RangeServer:
    """Serves `files` by name. With a name such as bucket/key, it also passes for S3."""

    def __init__(self):
        self.files: dict[str, Path] = {}
        self.answers: list[Answer] = []
        self.sent_bytes = 0
        self.fault = lambda answer: None
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    def link(self, name, file):
        self.files[name] = Path(file).absolute()
        return f"{self.url}/{name}?{SIGNATURE}"

    def write_manifest(self, path, recordings):
        rows = (f"{name},{self.link(name, file)}\n" for name, file in recordings.items())
        Path(path).write_text("video_uid,s3_path\n" + "".join(rows))

    def write_links(self, path, source, recordings):
        def about(name, file):
            with file.open("rb") as content:
                return {
                    "filename": f"{name}_main_recording.vrs",
                    "sha1sum": hashlib.file_digest(content, "sha1").hexdigest(),
                    "file_size_bytes": file.stat().st_size,
                    "download_url": self.link(name, file),
                }

        sequences = {name: {GROUPS[source]: about(name, f)} for name, f in recordings.items()}
        config = {"main": {"recording": "recording.vrs", "mps": "None"}, "data_groups": {}}
        Path(path).write_text(json.dumps({"sequences": sequences, "sequence_config": config}))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        owner, name = self.server.owner, self.path[1:].partition("?")[0]
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        asked = asked and range(int(asked[1]), int(asked[2]) + 1)
        answer = Answer(len(owner.answers), name, asked, 200, {}, owner.files.get(name), range(0))
        owner.answers.append(answer)
        if answer.file is None:
            answer.refuse(404)
        else:
            answer.headers["ETag"] = f'"{answer.file.stat().st_mtime_ns}"'
            answer.whole()
            if asked:
                answer.part(answer.span[asked.start : asked.stop])
        owner.fault(answer)
        length = len(answer.span if answer.body is None else answer.body)
        self.send_response(answer.status)
        for header, value in ({"Content-Length": str(length)} | answer.headers).items():
            self.send_header(header, value)
        self.end_headers()
        self.close_connection = "Content-Length" in answer.headers
        for chunk in answer.chunks():
            owner.sent_bytes += len(chunk)
            self.wfile.write(chunk)

    def log_message(self, *args):
        pass
