"""Runs `stou run` calmly, then under faults and kills until it completes, and compares the two.

python benchmarks/soak.py [--instances N]

The exit code is 0 only if every promise holds. docs/reference/faults.md describes the method.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from generated_suite import INSTANCES, generate
from loopback import serving
from soak_audit import Record, Start, audit, read_store
from soak_faults import Weather

CALLS_PER_INSTANCE = 6
TIMEOUT_S = 5
MOST_RERUNS = 10
LONGEST_SILENCE_S = 300


@dataclass(frozen=True)
class Kill:
    phase: str
    share: float
    """Of the phase's usual time or, among the calls, of their number."""


def plan_kills(count: int, seed: int) -> list[Kill]:
    """The first two meet an empty folder; a fifth of the others meet a resume's start-up."""
    chance = random.Random(seed)
    resumes = (count - 2) // 5
    # Short of the end, which the run might reach before the signal does.
    later = [Kill("calls", s) for s in sorted(chance.uniform(0, 0.9) for _ in range(count - 2))]
    for index in chance.sample(range(1, len(later)), resumes):
        later[index] = Kill("start-up", chance.random())
    return [Kill("start-up", chance.random()), Kill("planning", chance.random()), *later]


class Driver:
    """Starts one command again and again, and keeps the record."""

    def __init__(self, suite: Path, folder: Path, weather: Weather, concurrency: int) -> None:
        self._suite, self._folder, self._weather = suite, folder, weather
        self._concurrency, self._out = concurrency, folder / "run"
        self._starts: list[Start] = []
        self.usual_s: dict[str, float] = {}
        """How long each phase before the calls took when it last ran to its end."""

    def complete(self, kills: list[Kill]) -> Record:
        self._folder.mkdir()
        with serving(self._weather.respond) as model, serving(self._weather.respond) as judge:
            command = [
                *(sys.executable, "-m", "stou", "run", str(self._suite), "--out", str(self._out)),
                *("--model", "openai/subject", "--base-url", model.url, "--format", "json"),
                *("--judge", "openai/grader", "--judge-base-url", judge.url),
                *("--concurrency", str(self._concurrency), "--timeout", str(TIMEOUT_S)),
            ]
            for _ in range(len(kills) + MOST_RERUNS):
                code = self._start(command, kills[0] if kills else None)
                if code == -signal.SIGKILL and kills:
                    kills = kills[1:]
                elif code != 3:
                    break
        if code:
            said = (self._folder / "stderr").read_text("utf-8")[-2000:]
            sys.exit(f"FAILED: start {len(self._starts)} ended with code {code}:\n{said}")
        shutil.rmtree(self._folder / "cache", ignore_errors=True)
        summary = json.loads((self._folder / "stdout").read_text("utf-8"))
        return Record(self._weather.log, self._starts, read_store(self._out), summary)

    def _start(self, command: list[str], kill: Kill | None) -> int:
        self._weather.start = len(self._starts)
        # No real key may reach even a loopback server, and each run fills its own cache.
        ours = ("OPENAI_", "STOU_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        env["STOU_CACHE_DIR"] = str(self._folder / "cache")
        with (self._folder / "stdout").open("w") as out, (self._folder / "stderr").open("w") as err:
            process = subprocess.Popen(command, stdout=out, stderr=err, env=env)
        try:
            phase = self._watch(lambda: process.poll() is None, kill)
        finally:
            process.kill()
            code = process.wait()
        self._drain()
        receipts = read_store(self._out).receipts
        self._starts.append(Start(phase if code == -signal.SIGKILL else None, receipts))
        ending = f"killed in {phase}" if code == -signal.SIGKILL else f"exit code {code}"
        print(f"  start {len(self._starts)}: {ending}, {len(receipts):,} stored", file=sys.stderr)
        return code

    def _watch(self, running: Callable[[], bool], kill: Kill | None) -> str:
        """Returns, with the phase, once the command has ended or the kill is due."""
        weather, store = self._weather, self._out / "run.sqlite"
        first = seen = len(weather.log)
        answered, resumed = len(weather.answered), store.exists()
        phase, began_s = "start-up", time.monotonic()
        heard_s = began_s
        while running():
            now_s = time.monotonic()
            if len(weather.log) > seen:
                seen, heard_s = len(weather.log), now_s
            if now_s - heard_s > LONGEST_SILENCE_S:
                sys.exit(f"FAILED: the command made no call for {LONGEST_SILENCE_S} s")
            # From outside, a resume's planning cannot be told from the rest of its start-up.
            planning = "planning" if store.exists() and not resumed else "start-up"
            if (current := "calls" if seen > first else planning) != phase:
                self.usual_s[phase] = now_s - began_s
                phase, began_s = current, now_s
            if kill and kill.phase == "calls":
                if len(weather.answered) > max(answered, kill.share * weather.calls):
                    # Off the beat of the requests, so that it can land inside a commit.
                    time.sleep(random.Random(kill.share).uniform(0, 0.05))
                    break
            elif kill and (phase == "calls" or (phase, kill.phase) == ("planning", "start-up")):
                break  # this phase was quicker than usual
            elif kill and phase == kill.phase and now_s - began_s > kill.share * self._usual(phase):
                break
            time.sleep(0.004)
        return phase

    def _usual(self, phase: str) -> float:
        return 0.9 * self.usual_s.get(phase, 0)

    def _drain(self) -> None:
        """Requests that a dead command had sent already belong to its start, not to the next."""
        seen = -1
        while seen != len(self._weather.log):
            seen = len(self._weather.log)
            time.sleep(0.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--instances", type=int, default=INSTANCES)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder")
    args = parser.parse_args()
    if args.instances < 20 or not 3 <= args.kills <= args.instances / 4:
        parser.error("it takes 20 instances or more, and from 3 kills to one for every 4 instances")
    if args.keep and args.keep.exists():
        parser.error(f"{args.keep} exists already")

    began_s, calls = time.monotonic(), CALLS_PER_INSTANCE * args.instances
    with tempfile.TemporaryDirectory(prefix="stou-soak-") as scratch:
        folder = args.keep or Path(scratch)
        suite = generate(folder / "suite", args.instances)
        print("Calm run", file=sys.stderr)
        first = Driver(suite, folder / "calm", Weather(), args.concurrency)
        calm = first.complete([])
        print("Stormy run", file=sys.stderr)
        weather = Weather(args.seed, calls, stall_s=2 * TIMEOUT_S)
        second = Driver(suite, folder / "stormy", weather, args.concurrency)
        second.usual_s = first.usual_s
        stormy = second.complete(plan_kills(args.kills, args.seed))

    promises = audit(calm, stormy, args.concurrency, args.kills)
    print(
        f"{args.instances:,} instances, seed {args.seed}: {len(calm.log):,} requests calm, "
        f"{len(stormy.log):,} stormy over {len(stormy.starts)} starts, "
        f"{time.monotonic() - began_s:.0f} s in all"
    )
    for held, figures in promises:
        print(f"{'ok    ' if held else 'FAILED'} {figures}")
    sys.exit(0 if all(held for held, _ in promises) else 1)


if __name__ == "__main__":
    main()
