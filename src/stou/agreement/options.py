"""The options with which `stou agreement` calls a judge."""

from pathlib import Path

from stou.options import GradingOptions, StoreOptions, option


class TrialOptions(GradingOptions, StoreOptions):
    out: Path | None = option("DIR", "The folder that keeps --judge's verdicts, if not the cache.")
