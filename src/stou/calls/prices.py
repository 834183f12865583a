"""What tokens cost: as the user gives it, or else estimated from list prices, offline."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cache
from importlib.metadata import version

from stou.errors import StouError
from stou.models.interface import Usage

_NUMBER = r"\s*(\d{1,9}(?:\.\d*)?|\.\d+)\s*"
# A slash, because "2,5" is one price in much of the world.
_PRICE = re.compile(rf"(.+)={_NUMBER}/{_NUMBER}")
# Each provider's name in genai-prices. The others run on the user's machines, or are not listed.
_LISTED = {
    **dict.fromkeys(("openai", "openai-responses", "openai-realtime"), "openai"),
    **dict.fromkeys(("gemini", "gemini-live", "vertex"), "google"),
    **{name: name for name in ("anthropic", "azure", "meta", "openrouter")},
    "bedrock": "aws",
}


@dataclass(frozen=True)
class Price:
    """For a million tokens. A rate that is None is that of other input or output."""

    input_per_million: float
    output_per_million: float
    cache_read: float | None = None
    cache_write: float | None = None
    audio_input: float | None = None
    audio_output: float | None = None
    estimated_on: date | None = None
    """The day for which a list price was looked up; None for the user's own."""

    def of(self, usage: Usage) -> float:
        read, written = self.input_per_million, self.output_per_million
        parts = (
            (usage.cache_read_tokens, self.cache_read, read),
            (usage.cache_write_tokens, self.cache_write, read),
            (usage.audio_input_tokens, self.audio_input, read),
            (usage.audio_output_tokens, self.audio_output, written),
        )
        extra = sum(tokens * (own - base) for tokens, own, base in parts if own is not None)
        return (usage.input_tokens * read + usage.output_tokens * written + extra) / 1e6


Prices = dict[tuple[str, str], Price]
"""By role and model name: one SPEC can be a free local model and a paid judge at once."""


def read_prices(texts: Sequence[str], runs: Sequence[Mapping[str, str]]) -> Prices:
    """The given prices, and list prices for the other models that have one.

    `runs` has each run's model names by role. A price given by model name holds for every role
    of that model. One given by role needs all the runs to use the same model in that role.
    """
    prices: Prices = {}
    for text in texts:
        who, price = read_price(text)
        meant = {pair for names in runs for pair in names.items() if who in pair}
        if len(models := {name for _, name in meant}) != 1:
            known = sorted(models or {name for names in runs for name in names.values()})
            fault = f"the runs differ in their {who}" if meant else f"no run uses {who}"
            raise StouError(f"--price {text}: {fault}. Name one of: {', '.join(known)}.")
        for pair in meant:
            if prices.setdefault(pair, price) != price:
                raise StouError(
                    f"--price {text}: {pair[1]} already has another price. Give it one."
                )
    for pair in {pair for names in runs for pair in names.items()} - prices.keys():
        if listed := find_price(pair[1]):
            prices[pair] = listed
    return prices


def read_price(text: str) -> tuple[str, Price]:
    """A role or a model's name, and its price."""
    if not (found := _PRICE.fullmatch(text)):
        raise StouError(
            f"--price {text}: write NAME=IN/OUT, the prices of a million input and a million "
            "output tokens, such as judge=2/8 or openai/NAME=2/8."
        )
    return found[1].strip(), Price(float(found[2]), float(found[3]))


@cache
def find_price(spec: str) -> Price | None:
    """A model's list price in US dollars. An unknown model has none, which is not zero."""
    name = spec.partition("#")[0]
    if name.startswith("cascade/"):  # its other parts run here
        name = name.split("+")[1]
    provider, _, model = name.partition("/")
    if provider not in _LISTED:
        return None
    import genai_prices

    model = model.partition("@")[0] if provider == "openrouter" else model  # without its upstream
    try:
        found = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=_LISTED[provider])
    except LookupError:
        return None

    def rate(kind: str) -> float | None:
        listed = getattr(found.model_price, f"{kind}_mtok")
        # Higher tiers begin at 100,000 tokens or more in one call, far above a clip's.
        return None if listed is None else float(getattr(listed, "base", listed))

    read, written = rate("input"), rate("output")
    if not (read and written):
        return None
    cached, audio = (
        (rate("cache_read"), rate("cache_write")),
        (rate("input_audio"), rate("output_audio")),
    )
    return Price(read, written, *cached, *audio, datetime.now(UTC).date())


def price_basis(prices: Iterable[Price]) -> str:
    """Words that follow a sum of money, and say where its prices came from."""
    days = {price.estimated_on for price in prices}
    if not (estimated := days - {None}):
        return "at the given prices"
    return (
        f"estimated in US dollars from {'the given prices and ' * (None in days)}the list prices "
        f"for {min(map(str, estimated))} in genai-prices {version('genai-prices')}"
    )
