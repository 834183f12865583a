"""Prices of tokens, as users give them with --price."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stou.errors import StouError

_NUMBER = r"\s*(\d{1,9}(?:\.\d*)?|\.\d+)\s*"
# A slash, because "2,5" is one price in much of the world.
_PRICE = re.compile(rf"(.+)={_NUMBER}/{_NUMBER}")


@dataclass(frozen=True)
class Price:
    input_per_million: float
    output_per_million: float

    def of(self, input_tokens: float, output_tokens: float) -> float:
        paid_in = input_tokens * self.input_per_million
        return (paid_in + output_tokens * self.output_per_million) / 1e6


Prices = dict[tuple[str, str], Price]
"""By role and model name: one SPEC can be a free local model and a paid judge at once."""


def read_prices(texts: Sequence[str], cast: Sequence[Mapping[str, str]]) -> Prices:
    """`cast` has each run's model names by role. A name prices every role that it has, and a role
    can be priced where all the runs agree on its model."""
    prices: Prices = {}
    for text in texts:
        if not (found := _PRICE.fullmatch(text)):
            raise StouError(
                f"--price {text}: write NAME=IN/OUT, the prices of a million input and a million "
                "output tokens, such as judge=2/8 or openai/gpt-4.1=2/8."
            )
        who, price = found[1].strip(), Price(float(found[2]), float(found[3]))
        meant = {pair for names in cast for pair in names.items() if who in pair}
        if len(models := {name for _, name in meant}) != 1:
            known = sorted(models or {name for names in cast for name in names.values()})
            fault = f"the runs differ in their {who}" if meant else f"no run uses {who}"
            raise StouError(f"--price {text}: {fault}. Name one of: {', '.join(known)}.")
        for pair in meant:
            if prices.setdefault(pair, price) != price:
                raise StouError(
                    f"--price {text}: {pair[1]} already has another price. Give it one."
                )
    return prices
