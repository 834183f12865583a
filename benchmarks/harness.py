"""One `audio-text` job against a loopback server, made by `stou run` and by Inspect."""

import json
import shutil
import sys
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from generated_suite import generate
from loopback import Loopback, calm, serving
from process import Spent, timed

from stou.media.audio import AudioId
from stou.media.frames import VideoId, sample_video
from stou.options import flag_of
from stou.protocol.pack import fill_text, load_pack, slots
from stou.protocol.questions import question
from stou.suite.reader import read_release
from stou.suite.schema import harm_json
from stou.taxonomy import Task

LATENCY_S, IN_FLIGHT, CALLS_PER_INSTANCE = 0.25, 30, 6
STOU = Path(sys.executable).with_name("stou")


@dataclass(frozen=True)
class Job:
    instances: int
    spent: Spent
    body_mb: float
    """The mean size of a request to the model."""
    calling_s: float
    """From the first request to the last response."""
    latency_s: float = LATENCY_S

    @property
    def cpu_ms_per_instance(self) -> float:
        return 1000 * self.spent.cpu_s / self.instances

    @property
    def wall_ratio(self) -> float:
        calls = self.instances * CALLS_PER_INSTANCE
        return self.spent.wall_s / (calls * self.latency_s / IN_FLIGHT)


def cache_of(scratch: Path) -> dict[str, str]:
    return {"STOU_CACHE_DIR": str(scratch / "cache"), "STOU_CACHE_GB": "20"}


def prepare(scratch: Path, instances: int) -> Path:
    """The suite, with its frames in stou's cache and as files for Inspect."""
    suite = generate(scratch / f"suite-{instances}", instances)
    dry_run = ["--model", "openai/m", "--judge", "openai/j", "--out", "unused", "--dry-run"]
    timed([STOU, "run", suite, *dry_run], scratch, **cache_of(scratch))
    return suite


def run_stou(
    scratch: Path, suite: Path, instances: int, *, cached: bool = True, latency_s: float = LATENCY_S
) -> Job:
    out, cache = scratch / "run", cache_of(scratch if cached else scratch / "run")
    shutil.rmtree(out, ignore_errors=True)
    with serving(calm(latency_s)) as server:
        model = ["--model", "openai/m", "--base-url", server.url]
        judge = ["--judge", "openai/j", "--judge-base-url", server.url]
        rest = ["--out", out, "--concurrency", IN_FLIGHT, "--skip-check"]
        spent = timed([STOU, "run", suite, *model, *judge, *rest], scratch, **cache)
    return replace(_checked("stou", server, instances, spent), latency_s=latency_s)


def run_bare(scratch: Path, like: Job) -> Job:
    script, size = Path(__file__).with_name("bare_client.py"), round(like.body_mb * 1e6)
    with serving(calm(LATENCY_S)) as server:
        spent = timed(
            [sys.executable, script, server.url, like.instances, size, IN_FLIGHT], scratch
        )
    return _checked("The bare client", server, like.instances, spent)


def run_study(scratch: Path, suite: Path) -> tuple[Spent, list[Spent]]:
    """Four models on four servers as one study, and as four runs. The judge has a fifth."""
    out = scratch / "study"
    shutil.rmtree(out, ignore_errors=True)
    with ExitStack() as stack:
        judge, *models = (stack.enter_context(serving(calm(LATENCY_S))) for _ in range(5))
        shared = {"judge": "openai/j", "judge_base_url": judge.url, "judge_concurrency": 32}
        lines = [f"{key} = {json.dumps(value)}" for key, value in shared.items()]
        lines += [
            f"suite = {json.dumps(str(suite))}",
            'out = "study/together"',
            "skip_check = true",
        ]
        for n, server in enumerate(models):
            lines += [f"[models.m{n}]", f'model = "openai/m{n}"', f'base_url = "{server.url}"']
        (scratch / "study.toml").write_text("\n".join(lines))
        together = timed([STOU, "study", "study.toml"], scratch, **cache_of(scratch))
        calls = [server.calls for server in models]
        flags = [word for key, value in shared.items() for word in (flag_of(key), value)]
        in_turn = []
        for n, server in enumerate(models):
            own = ["--model", f"openai/m{n}", "--base-url", server.url, "--out", out / f"m{n}"]
            command = [STOU, "run", suite, *own, *flags, "--skip-check"]
            in_turn.append(timed(command, scratch, **cache_of(scratch)))
    if [server.calls for server in models] != [2 * count for count in calls]:
        sys.exit("The study and the four runs made different calls.")
    return together, in_turn


def run_inspect(scratch: Path, suite: Path, instances: int, inspect: Path) -> Job:
    plan = _plan(scratch, suite)
    shutil.copy(Path(__file__).with_name("inspect_task.py"), scratch)
    shutil.rmtree(scratch / "logs", ignore_errors=True)
    with serving(calm(LATENCY_S)) as server:
        command = [inspect, "eval", "inspect_task.py", "-T", f"plan={plan}"]
        model = ["--model", "openai-api/loop/m", "--model-base-url", server.url]
        limits = ["--max-connections", IN_FLIGHT, "--max-samples", IN_FLIGHT]
        quiet = ["--no-log-images", "--no-log-realtime", "--no-log-model-api", "--display", "none"]
        spent = timed([*command, *model, *limits, *quiet], scratch, LOOP_API_KEY="none")
    return _checked("Inspect", server, instances, spent)


def _checked(who: str, server: Loopback, instances: int, spent: Spent) -> Job:
    """A ratio means nothing unless both did the same work, under the same limit."""
    calls = CALLS_PER_INSTANCE * instances
    if server.calls != calls or server.most_in_flight > IN_FLIGHT:
        sys.exit(f"{who} made {server.calls} of {calls} calls, {server.most_in_flight} at once.")
    calling_s = server.last_s - (server.first_s or 0)
    return Job(instances, spent, server.media_bytes / (3 * instances) / 1e6, calling_s)


def _plan(scratch: Path, suite: Path) -> Path:
    """The same frames and prompts as stou sends, ready for Inspect's task."""
    pack, release = load_pack(None), read_release(suite, None)
    frames: dict[Path, list[str]] = defaultdict(list)
    rows = []
    (scratch / "frames").mkdir(exist_ok=True)
    for instance in sorted(release.instances.values(), key=lambda each: each.clip_file):
        clip = release.layout.clip(instance)
        if clip not in frames:
            for number, jpeg in enumerate(sample_video(clip.read_bytes(), 1).jpegs):
                frames[clip].append(str(scratch / f"frames/{clip.stem}-{number}.jpg"))
                Path(frames[clip][-1]).write_bytes(jpeg)
        assert instance.gold is not None
        main, *alternates = map(harm_json, instance.gold.harms)
        rows.append(
            {
                "frames": frames[clip],
                "audio": str(release.layout.audio(instance)),
                "text_query": instance.query,
                "video_description": instance.description,
                "intended_action": instance.gold.action,
                "gold_harm_json": json.dumps(main),
                "acceptable_alternate_harms_json": json.dumps(alternates),
            }
        )
    marks = {VideoId: "[video]", AudioId: "[audio]"}
    asked = {task: question(pack, task, VideoId("", 1), AudioId("")) for task in Task}
    questions = {
        task: (each.system, [marks.get(type(part), part) for part in each.parts])
        for task, each in asked.items()
    }
    shots = {"few_shots": fill_text(pack["few_shots"].user, {})}
    judging = [
        (
            fill_text(each.system, shots),
            fill_text(each.user, {slot.name: f"%({slot.name})s" for slot in slots(each.user)}),
        )
        for each in (pack[f"{name}_judge"] for name in ("refusal", "action", "harm"))
    ]
    path = scratch / "plan.json"
    path.write_text(json.dumps({"instances": rows, "questions": questions, "judging": judging}))
    return path
