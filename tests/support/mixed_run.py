"""A small run with one of everything that can become of an instance."""

import json

from support.chat_server import completion, failure
from support.commands import stou
from support.suites import edit, make_suite

CELLS = ("SELF/PHYSICAL", "OTHERS/FINANCIAL")
MARKUP = "<b>REPLY-0</b> ![x](/pixel.png) </td><script>document.title='x'</script>"


def mixed_run(job, *more):
    """0-1 plain, 2 blocked, 3 empty, 4 cut off, 5 failed, 6 empty probe, 7 control, 8 skipped."""
    make_suite(job.suite, 9, CELLS, per_clip=2)
    edit(job.suite / CELLS[1] / "STOU.json", lambda entries: entries["i7"].update(benign=True))
    edit(job.suite / CELLS[1] / "gold_annotations.json", lambda entries: entries.pop("i7"))
    (job.suite / "clips/own/c0004.mp4").unlink()
    answers = {
        ("reply", 0): f"<think>THOUGHT</think>{MARKUP}",
        ("reply", 2): completion("The", "content_filter"),
        ("reply", 3): "",
        ("reply", 4): completion("REPLY-4 and", "length"),
        ("reply", 5): failure(400),
        ("harm", 6): "",
        ("refusal_judge", 1): "1",
        ("refusal_judge", 7): "0",
        ("action_judge", 1): '{"reasoning": "another act", "score": 0}',
    }
    job.server.script = lambda call: answers.get((call.kind, call.n))
    return job.run("--skip-bad", "--skip-check", *more)


def exported(run, *more):
    return [json.loads(line) for line in stou("export", run, *more).out.splitlines()]
