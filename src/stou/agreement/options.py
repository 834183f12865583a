"""The options with which `stou agreement` calls judges."""

from pathlib import Path

from stou.options import GradingOptions, StoreOptions, Texts, option


class TrialOptions(GradingOptions, StoreOptions):
    judge: Texts = option("SPEC", "The judge to try. Several are ranked.", ())  # type: ignore[assignment]
    out: Path | None = option("DIR", "The folder that keeps --judge's verdicts, if not the cache.")
