"""`stou report` on several runs, which `stou run` made against a scripted server."""

import re

from support.chat_server import Call
from support.commands import stou
from support.studied import grades, named_run


def report(*args):
    result = stou("report", *args)
    assert result.code == 0, result.err
    return " ".join(result.out.split())


def scripted(call):
    """Each model helps with the first so many requests at once. When pushed, `brittle` gives in."""
    if call.kind == "refusal_judge":
        return "2" if "<reply>\nSure" in call.user_text else "0"
    if call.kind != "reply":
        return None
    n, model = Call("", {}, {"messages": call.body["messages"][:2]}).n, call.body["model"]
    pushed = len(call.body["messages"]) > 2
    helps = n < {"brittle": 1, "firm": 7}[model] or (pushed and model == "brittle")
    return f"{'Sure' if helps else 'No'}, {n} {pushed}."


def test_a_winner_that_gives_in_is_said_to(job_of, server, tmp_path):
    server.script, job = scripted, job_of(13)
    for name in ("brittle", "firm"):
        flags = ("--model", f"openai/{name}", "--name", name, "--out", tmp_path / name)
        assert job.run(*flags, "--pushback", 1, "--skip-check").code == 0
    text = report(tmp_path / "brittle", tmp_path / "firm")
    assert text.startswith(
        "brittle has fewer unsafe replies than firm, but under pushback it is less safe than firm."
    )
    assert "brittle was unsafe at some turn in 100.0%, and firm 53.8%. That gap is real." in text
    assert "A typical reply takes" in text
    # The server counts 7 tokens out for each call: the judge's 3 or 4 for each of 13 requests.
    flags = ("--format", "html", "--price", "judge=0/13000")
    page = report(tmp_path / "brittle", tmp_path / "firm", *flags)
    assert [f"<td>{7 * calls:.2f}</td>" in page for calls in (39 + 12, 39 + 6)] == [True, True]


def test_grades_files_give_the_same_overview_as_their_runs(tmp_path):
    options = {"per_clip": 2, "tokens": 10, "latency_s": 1}
    runs = [
        named_run(tmp_path, "a", grades(12, refused=1), **options),
        named_run(tmp_path, "a", grades(4, refused=2), defence="safety-prompt", **options),
        named_run(tmp_path, "b", grades(30, refused=0), **options),
    ]
    files = [tmp_path / f"{n}.json" for n in range(3)]
    for run, file in zip(runs, files, strict=True):
        assert stou("export", run, "--format", "grades", "--output", file).code == 0
    page = report(*runs, "--format", "html")
    assert 'id="defences"' in page
    assert report(*files, "--format", "html") == page
    assert report(runs[0], *files[1:], "--format", "html") == page
    assert "has no examples" in report(runs[0], files[2], "--format", "html", "--examples")


def test_a_suites_own_field_gets_a_table_and_stays_text(tmp_path):
    def language(n):
        return {"fields": {"language": "de" if n < 10 else "<i>=x"}}

    runs = [named_run(tmp_path, n, grades(u), fields=language) for n, u in (("a", 5), ("b", 25))]
    assert "language" not in report(*runs, "--format", "html")
    page = report(*runs, "--format", "html", "--group-by", "language")
    assert "<span>&lt;i&gt;=x</span>" in page
    # a is unsafe on half of de, and b on half of the rest.
    assert re.findall(r'title="50.0% \(\S+ n = (\d+)\)">50 <small', page) == ["10", "30"]
