"""What each entry's answers took in tokens, money and time. The judge's part is not in it."""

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
    prices, costs = read_prices(given, [_names(run) for run in runs]), {}
    for entry in entries:
        names, found = _names(entry.run), dict[str, Price | None]()
        of_cell = dict(map(read_price, entry.cell.price if entry.cell else ()))
        for role in (role for role in ("model", "guard") if role in names):
            price = prices.get((role, names[role]))
            own = price if price and not price.estimated_on else None
            found[role] = own or of_cell.get(names[role]) or of_cell.get(role) or price
        costs[entry] = _cost(entry, found)
    return costs


def _names(run: Run) -> dict[str, str]:
    setup = run.setup
    roles = {
        "model": setup.subject.model,
        "guard": getattr(setup.subject, "guard", None),
        "judge": setup.judge,
        "describer": setup.describer,
    }
    return {role: info.name for role, info in roles.items() if info}


def _cost(entry: Entry, prices: dict[str, Price | None]) -> Cost:
    summary = entry.summary
    used = {role: Usage(**summary["usage"].get(role, {})) for role in prices}
    counts = [usage.input_tokens + usage.output_tokens for usage in used.values()]
    # Calls that were never made would make an unfinished run look cheap.
    unmade = sum(summary["ungraded"]["reasons"].get(why, 0) for why in _UNANSWERED)
    requests = len(entry.run.results) * (1 - unmade / summary["counts"]["calls"])
    known = {role: price for role, price in prices.items() if price}
    scale = 1000 / requests if all(counts) and requests else None
    money = None
    if scale and len(known) == len(prices):
        money = scale * sum(price.of(used[role]) for role, price in known.items())
    latency = summary["latency"]
    return Cost(
        scale and scale * sum(counts),
        money,
        () if money is None else tuple(known.values()),
        latency["reply"]["p50_s"],
        latency["reply"]["p95_s"],
        latency["concurrency"],
    )
