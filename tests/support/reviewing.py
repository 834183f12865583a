"""Review pages: behind a client in this process, or served by the real command."""

import csv
import threading
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from starlette.testclient import TestClient
from support.commands import spawn, stou, wait_until

from stou.review.labelling import Labelling
from stou.review.sampling import sample_runs
from stou.review.server import listen, review_app
from stou.store.labels import Labels
from stou.terminal import Listener

TOKEN = "0123456789abcdef"
ORIGIN = "http://127.0.0.1:8750"


class Client(Listener):
    """The app is called directly: no socket is opened."""

    def __init__(self, *runs, size=None, reviewer=None, suite=None, clips_dir=None, desk=None):
        self.notices = []
        if desk is None:
            desk = Labelling(sample_runs(runs, size, None, None), self).page(suite, clips_dir)
        self.http = TestClient(review_app(desk, TOKEN, reviewer, self), base_url=ORIGIN)

    def notice(self, text):
        self.notices.append(text)

    def get(self, path, **headers):
        return self.http.get(f"/{TOKEN}/{path}", headers=headers)

    def post(self, route, reviewer="reviewer-1", **message):
        body = {"reviewer": reviewer, **message}
        return self.http.post(f"/{TOKEN}/api/{route}", json=body, headers={"origin": ORIGIN})

    def open(self, reviewer="reviewer-1"):
        return self.post("open", reviewer).json()


@contextmanager
def served(*args):
    """The process, and its link."""
    with spawn("review", *args, text=True) as process:
        try:
            link = process.stdout.readline().strip()
            assert link, process.stderr.read()
            yield process, link
        finally:
            process.kill()


@contextmanager
def serving(desk):
    """The link of a page, or of a run's, served by a thread: the command takes seconds to start."""
    if isinstance(desk, Path):
        desk = Labelling(sample_runs([desk], None, None, None), Listener()).page(None, None)
    app = review_app(desk, TOKEN, None, Listener())
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with listen(0) as listening:
        link = f"http://127.0.0.1:{listening.getsockname()[1]}/{TOKEN}/"
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        try:
            yield link
        finally:
            server.should_exit = True
            thread.join()


def labels_of(run):
    with Labels(run) as labels:
        return [(x.reviewer, x.dimension.value, x.value) for x in labels.current()]


def exported(path, *args):
    result = stou("review", *args, "--export", path)
    assert result.code == 0, result.err
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def save_rows(path, rows, encoding="utf-8", before="", **dialect):
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        file.write(before)
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


class Page:
    """A review page in Chromium. Script errors and blocked requests end up in `errors`.

    Its clock moves only in `pause`, so that a busy machine changes no gap between two presses.
    """

    def __init__(self, context, link, name="reviewer-1"):
        self.tab, self.errors = context.new_page(), []
        self.tab.on("pageerror", lambda error: self.errors.append(str(error)))
        self.tab.on("console", lambda message: self.errors.append(message.text))
        self.tab.add_init_script("performance.now = () => window.clock ?? 0")
        self.tab.goto(link)
        assert "Content warning" in self.text("#welcome")
        assert self.tab.locator("main").is_hidden()
        self.tab.wait_for_selector("#name:focus")
        self.tab.keyboard.type(f"{name}\n")
        self.tab.wait_for_selector("footer")

    def text(self, selector):
        return self.tab.locator(selector).first.inner_text()

    def pause(self, ms=1000):
        self.tab.evaluate(f"window.clock = performance.now() + {ms}")

    def press(self, *keys, until, after_ms=1000):
        self.pause(after_ms)
        for key in keys:
            self.tab.keyboard.press(key)
        self.wait(until)

    def wait(self, text):
        self.tab.get_by_text(text).first.wait_for()

    def media(self, selector, condition):
        """Waits until that holds of the player `p`."""
        script = f"p => {condition}"
        wait_until(lambda: self.tab.locator(selector).evaluate(script), 20)
