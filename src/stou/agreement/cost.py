"""What a judge's verdicts cost."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from stou.calls.prices import Price, Prices, price_basis
from stou.judges.interface import BUILTIN
from stou.models.interface import Usage


class Spent(NamedTuple):
    """By one judge, or by one member of a panel."""

    role: str
    name: str
    usage: Usage


def cost_of(parts: Sequence[Spent], verdicts: int, prices: Prices) -> dict[str, Any]:
    """No money is stated unless every part has a price and has reported its tokens."""
    paid = [(part.usage, prices.get(part[:2])) for part in parts if part.name != BUILTIN]
    known = [
        (usage, price)
        for usage, price in paid
        if price and (usage != Usage() or price == Price(0, 0))
    ]
    priced = len(known) == len(paid)
    money = sum(price.of(usage) for usage, price in known) if priced else None
    return {
        "verdicts": verdicts,
        **asdict(sum((part.usage for part in parts), Usage())),
        "money": money,
        "per_1000": 1000 * money / verdicts if money is not None and verdicts else None,
        "price_basis": price_basis(price for _, price in known) if priced and known else None,
    }
