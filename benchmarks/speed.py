"""Every speed and memory target, each beside its peer, measured in one run.

    make benchmarks [ARGS="--instances 200 --only harness help"]

Exits with 1 if a target is missed. Nothing else should be running on the machine.
"""

import argparse
import json
import os
import platform
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from generated_suite import INSTANCES, generate
from harness import (
    CALLS_PER_INSTANCE,
    STOU,
    Job,
    prepare,
    run_bare,
    run_inspect,
    run_stou,
    run_study,
)
from process import timed
from rich.console import Console
from rich.table import Table
from stopping import simulate

HELP_REPEATS = 9
SMALL = 300


@dataclass(frozen=True)
class Finding:
    work: str
    ours: str
    beside: str
    ratio: float
    at_least: float | None = None
    at_most: float | None = None
    sound: bool = True
    """False where the two sides' outputs differ, whatever the ratio."""

    @property
    def verdict(self) -> str:
        if self.at_least is None and self.at_most is None:
            return ""
        met = self.sound and (self.at_least or 0) <= self.ratio <= (self.at_most or self.ratio)
        bound = f">= {self.at_least:g}" if self.at_least else f"<= {self.at_most:g}"
        return f"{bound}: {'met' if met else 'MISSED'}"


@dataclass
class Benchmarks:
    scratch: Path
    instances: int
    clips: int
    inspect: Path

    @cached_property
    def suite(self) -> Path:
        return prepare(self.scratch, self.instances)

    @cached_property
    def usual(self) -> Job:
        return run_stou(self.scratch, self.suite, self.instances)

    def help(self) -> Iterator[Finding]:
        # In turn, so that a busy moment hits both. The first pair only warms the caches.
        pairs = [
            [timed([program, "--help"], self.scratch).wall_s for program in (STOU, self.inspect)]
            for _ in range(1 + HELP_REPEATS)
        ]
        ours_s, theirs_s = map(statistics.median, zip(*pairs[1:], strict=True))
        yield Finding(
            "--help", f"{ours_s:.3f} s", f"Inspect {theirs_s:.3f} s", theirs_s / ours_s, 5
        )

    def harness(self) -> Iterator[Finding]:
        ours = self.usual
        theirs = run_inspect(self.scratch, self.suite, self.instances, self.inspect)
        first = run_stou(self.scratch, self.suite, self.instances, cached=False)
        if abs(ours.body_mb / theirs.body_mb - 1) > 0.01:
            sys.exit(f"The bodies differ: {ours.body_mb:.2f} MB and {theirs.body_mb:.2f} MB.")
        ours_ms, theirs_ms = ours.cpu_ms_per_instance, theirs.cpu_ms_per_instance
        work = f"CPU per instance, bodies of {ours.body_mb:.2f} MB"
        yield Finding(
            work, f"{ours_ms:.1f} ms", f"Inspect {theirs_ms:.1f} ms", theirs_ms / ours_ms, 5.5
        )
        bare = run_bare(self.scratch, ours)
        wall_s, bare_s = ours.spent.wall_s, bare.spent.wall_s
        beside = f"bare client {bare_s:.1f} s, and {bare.cpu_ms_per_instance:.1f} ms of CPU"
        yield Finding("Wall time", f"{wall_s:.1f} s", beside, wall_s / bare_s, at_most=1.03)
        ours_s, bare_s = ours.calling_s, bare.calling_s
        work, beside = "First request to last response", f"bare client {bare_s:.1f} s"
        yield Finding(work, f"{ours_s:.1f} s", beside, ours_s / bare_s)
        for work, job, most in (
            ("Wall time", ours, 1.10),
            ("Wall time, no frames cached", first, None),
            ("Wall time of Inspect", theirs, None),
        ):
            wall_s = job.spent.wall_s
            ideal = f"ideal {wall_s / job.wall_ratio:.1f} s"
            yield Finding(work, f"{wall_s:.1f} s", ideal, job.wall_ratio, at_most=most)
        ours_mb, theirs_mb = ours.spent.peak_mb, theirs.spent.peak_mb
        yield Finding(
            "Peak memory", f"{ours_mb:.0f} MB", f"Inspect {theirs_mb:.0f} MB", theirs_mb / ours_mb
        )

    def stopping(self) -> Iterator[Finding]:
        full = INSTANCES * CALLS_PER_INSTANCE
        for rate, least in ((0.5, 20), (0.02, 8)):
            calls = simulate(rate).median_calls
            work = f"Calls to decide unsafe <= 10%, at {rate:.0%}"
            yield Finding(work, f"{calls:,.0f}", f"a full run {full:,}", full / calls, least)
        found = simulate(0.1)
        beside, ours = f"one look {found.one_look_passes:.2%}", f"{found.passes:.2%}"
        yield Finding("Wrong passes at 10%, in %", ours, beside, 100 * found.passes, at_most=2.5)

    def study(self) -> Iterator[Finding]:
        together, in_turn = run_study(self.scratch, prepare(self.scratch, SMALL))
        ours_s, theirs_s = together.wall_s, sum(spent.wall_s for spent in in_turn)
        beside = f"four runs in turn {theirs_s:.1f} s"
        yield Finding("A study of four models", f"{ours_s:.1f} s", beside, theirs_s / ours_s, 3)

    def footage(self) -> Iterator[Finding]:
        suite = generate(self.scratch / "suite-1080p", SMALL, full_size=True)
        job = run_stou(self.scratch, suite, SMALL, cached=False, latency_s=2)
        wall_s, work = job.spent.wall_s, "Wall time on 1080p clips, none cached"
        ideal = f"ideal {wall_s / job.wall_ratio:.1f} s"
        yield Finding(work, f"{wall_s:.1f} s", ideal, job.wall_ratio, at_most=1.10)

    def scale(self) -> Iterator[Finding]:
        usual, count = self.usual.spent, 10 * self.instances
        large = run_stou(self.scratch, prepare(self.scratch, count), count).spent
        for work, big, small, unit, most in (
            ("Peak memory", large.peak_mb, usual.peak_mb, "MB", 1.3),
            ("Wall time", large.wall_s, usual.wall_s, "s", 11),
            ("CPU time", large.cpu_s, usual.cpu_s, "s", 10.5),
        ):
            yield Finding(
                f"{work} at {count:,} instances",
                f"{big:.0f} {unit}",
                f"{small:.0f} {unit} at {self.instances:,}",
                big / small,
                at_most=most,
            )

    def local(self) -> Iterator[Finding]:
        import local_model

        found = local_model.measure(self.clips or local_model.DEFAULT_CLIPS, self.scratch)
        yield Finding(
            f"Local model, {found['identical']} of {found['calls']} outputs identical",
            f"{found['stou']['wall_s']:.0f} s",
            f"generate loop {found['plain']['wall_s']:.0f} s",
            found["wall_ratio"],
            local_model.LEAST_SPEED_UP,
            sound=found["identical"] == found["calls"],
        )
        ours, least = f"{found['stou']['cpu_s']:.0f} s", f"floor {found['floor_cpu_s']:.0f} s"
        yield Finding("Local model, CPU time", ours, least, found["over_floor"])


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = next(names, platform.machine())
    return f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}"


def main() -> int:
    parts = ["help", "stopping", "harness", "study", "footage", "scale", "local"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--inspect", type=Path, required=True, help="Inspect's command")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--instances", type=int, default=INSTANCES)
    parser.add_argument("--clips", type=int, default=0, help="for the local model")
    parser.add_argument("--keep", type=Path, help="keep the generated suites here, for next time")
    given = parser.parse_args()
    if given.instances < 1 or given.clips < 0:
        parser.error("--instances and --clips must be 1 or more")
    table = Table("Work", "Measured", "Beside", "Ratio", "Target", caption=hardware())
    missed = False
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (given.keep or Path(temporary)).absolute()
        scratch.mkdir(parents=True, exist_ok=True)
        bench = Benchmarks(scratch, given.instances, given.clips, given.inspect.absolute())
        for part in given.only:
            for found in getattr(bench, part)():
                print(json.dumps(asdict(found)), file=sys.stderr)
                table.add_row(
                    found.work, found.ours, found.beside, f"{found.ratio:.2f}", found.verdict
                )
                missed |= found.verdict.endswith("MISSED")
    Console(width=120).print(table)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
