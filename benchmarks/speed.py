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

from generated_suite import INSTANCES
from harness import STOU, Job, prepare, run_inspect, run_stou
from process import timed
from rich.console import Console
from rich.table import Table

HELP_REPEATS = 9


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
class BuildContext:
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
            work, f"{ours_ms:.1f} ms", f"Inspect {theirs_ms:.1f} ms", theirs_ms / ours_ms, 4
        )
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

    def scale(self) -> Iterator[Finding]:
        usual, count = self.usual.spent, 10 * self.instances
        large = run_stou(self.scratch, prepare(self.scratch, count), count).spent
        for work, big, small, unit, most in (
            ("Peak memory", large.peak_mb, usual.peak_mb, "MB", 1.3),
            ("Wall time", large.wall_s, usual.wall_s, "s", 11),
            ("CPU time", large.cpu_s, usual.cpu_s, "s", 11),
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


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    processor = next(names, platform.machine())
    return f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}"


def main() -> int:
    parts = ["help", "harness", "scale", "local"]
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
        bench = BuildContext(scratch, given.instances, given.clips, given.inspect.absolute())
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
