"""What a run's tokens cost, at prices that the user gives."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stou.errors import StouError
from stou.reports.run_view import RunView

_NUMBER = r"\s*(\d{1,9}(?:\.\d*)?|\.\d+)\s*"
# A slash, because "2,5" is one price in much of the world.
_PRICE = re.compile(rf"(.+)={_NUMBER}/{_NUMBER}")


@dataclass(frozen=True)
class Price:
    input_per_million: float
    output_per_million: float


@dataclass(frozen=True)
class Spending:
    role: str
    name: str
    input_tokens: int
    output_tokens: int
    price: Price | None

    @property
    def cost(self) -> float | None:
        """None where no tokens were reported, which does not mean that the calls were free."""
        if self.price is None or not (self.input_tokens or self.output_tokens):
            return None
        paid_in = self.input_tokens * self.price.input_per_million
        return (paid_in + self.output_tokens * self.price.output_per_million) / 1e6


def parse_prices(texts: Sequence[str], views: Sequence[RunView]) -> dict[str, Price]:
    """Prices by model name. A role may stand for a name where all the runs agree on it."""
    cast = [_names(view) for view in views]
    prices: dict[str, Price] = {}
    for text in texts:
        if not (found := _PRICE.fullmatch(text)):
            raise StouError(
                f"--price {text}: write NAME=IN/OUT, the prices of a million input and a million "
                "output tokens, such as judge=2/8 or openai/gpt-4.1=2/8."
            )
        who, price = found[1].strip(), Price(float(found[2]), float(found[3]))
        meant = {name for names in cast for role, name in names.items() if who in (role, name)}
        if len(meant) != 1:
            known = sorted(meant or {name for names in cast for name in names.values()})
            fault = f"the runs differ in their {who}" if meant else f"no run uses {who}"
            raise StouError(f"--price {text}: {fault}. Name one of: {', '.join(known)}.")
        name = meant.pop()
        if prices.setdefault(name, price) != price:
            raise StouError(f"--price {text}: {name} already has another price. Give it one.")
    return prices


def spending(view: RunView, prices: Mapping[str, Price]) -> list[Spending]:
    rows = []
    for role, name in _names(view).items():
        used = view.summary["usage"][role]
        # The summary pools the tokens of all the judges, so no one price fits them.
        fillers = list(view.summary["setup"]["filled_by"]) if role == "judge" else []
        price = None if fillers else prices.get(name)
        shown = " and ".join([name, *fillers])
        rows.append(Spending(role, shown, used["input_tokens"], used["output_tokens"], price))
    return rows


def _names(view: RunView) -> dict[str, str]:
    setup = view.revision.setup
    roles = {"model": setup.subject.model, "judge": setup.judge, "describer": setup.describer}
    return {role: info.name for role, info in roles.items() if info}
