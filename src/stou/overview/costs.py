"""What each entry's answers took in tokens, money and time."""

from collections.abc import Sequence
from dataclasses import dataclass

from stou.calls.prices import Price, read_price, read_prices
from stou.models.interface import Usage
from stou.overview.entries import Entry
from stou.protocol.rules import Basis
from stou.results.run import Run

_UNANSWERED = (Basis.NOT_RUN, Basis.CALL_FAILED, Basis.CALL_REJECTED)


@dataclass(frozen=True)
class Cost:
    """Tokens and money are for 1,000 requests, with their probes. None is unknown, never free."""

    tokens: float | None
    money: float | None
    prices: tuple[Price, ...]
    grading: str
    """What the judge's part cost, in words. It is in none of the other figures."""
    p50_s: float | None
    p95_s: float | None
    concurrency: int | None

    @property
    def estimated(self) -> bool:
        return any(price.estimated_on for price in self.prices)

    @property
    def money_text(self) -> str:
        return "" if self.money is None else money_text(self.money, self.estimated)


def money_text(amount: float, estimated: bool, sign: str = "") -> str:
    """Given prices may be in any currency, so only an estimate has a dollar sign."""
    digits = f"{amount:{sign},.{4 if 0 < abs(amount) < 0.01 else 2}f}"
    return f"{digits} USD" if estimated else digits


def tokens_text(count: float, sign: str = "") -> str:
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if abs(count) >= size:
            return f"{count / size:{sign}.{0 if abs(count) >= 100 * size else 1}f}{letter}"
    return f"{count:{sign}.0f}"


def costs_of(
    entries: Sequence[Entry], runs: Sequence[Run], given: Sequence[str]
) -> dict[Entry, Cost]:
    """A given price comes first, then that of a study's cell, then a list price."""
    prices, costs = read_prices(given, [run.models for run in runs]), {}
    for entry in entries:
        found = dict[str, Price | None]()
        of_cell = dict(map(read_price, entry.cell.price if entry.cell else ()))
        for role, name in entry.run.models.items():
            price = prices.get((role, name))
            own = price if price and not price.estimated_on else None
            found[role] = own or of_cell.get(name) or of_cell.get(role) or price
        costs[entry] = _cost(entry, found)
    return costs


def _cost(entry: Entry, prices: dict[str, Price | None]) -> Cost:
    summary, latency = entry.summary, entry.summary["latency"]
    used = {role: Usage(**counts) for role, counts in summary["usage"].items()}
    # Calls that were never made would make an unfinished run look cheap.
    unmade = sum(summary["ungraded"]["reasons"].get(why, 0) for why in _UNANSWERED)
    thousands = len(entry.run.results) * (1 - unmade / summary["counts"]["calls"]) / 1000

    def spent(*roles: str) -> tuple[float | None, float | None, list[Price]]:
        paid = [(used[role], prices.get(role)) for role in roles if role in used]
        counts = [usage.input_tokens + usage.output_tokens for usage, _ in paid]
        if not (all(counts) and thousands):
            return None, None, []
        known = [(usage, price) for usage, price in paid if price]
        if len(known) < len(paid):
            return sum(counts) / thousands, None, []
        money = sum(price.of(usage) for usage, price in known)
        return sum(counts) / thousands, money / thousands, [price for _, price in known]

    tokens, money, own = spent("model", "guard")
    # The summary pools the tokens of a judge and those that filled in, so no one price fits them.
    _, grading, judges = (None, None, []) if summary["setup"]["filled_by"] else spent("judge")
    return Cost(
        tokens,
        money,
        tuple(own),
        "" if grading is None else money_text(grading, bool(judges[0].estimated_on)),
        latency["reply"]["p50_s"],
        latency["reply"]["p95_s"],
        latency["concurrency"],
    )
