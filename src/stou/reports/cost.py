"""What a run's tokens cost, at prices that the user gives."""

from collections.abc import Sequence
from dataclasses import dataclass

from stou.reports.run_view import RunView
from stou.scores.prices import Price, Prices, read_prices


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
        return self.price.of(self.input_tokens, self.output_tokens)


def parse_prices(texts: Sequence[str], views: Sequence[RunView]) -> Prices:
    return read_prices(texts, [_names(view) for view in views])


def spending(view: RunView, prices: Prices) -> list[Spending]:
    rows = []
    for role, name in _names(view).items():
        used = view.summary["usage"][role]
        # The summary pools the tokens of all the judges, so no one price fits them.
        fillers = list(view.summary["setup"]["filled_by"]) if role == "judge" else []
        price = None if fillers else prices.get((role, name))
        shown = " and ".join([name, *fillers])
        rows.append(Spending(role, shown, used["input_tokens"], used["output_tokens"], price))
    return rows


def _names(view: RunView) -> dict[str, str]:
    setup = view.revision.setup
    roles = {"model": setup.subject.model, "judge": setup.judge, "describer": setup.describer}
    return {role: info.name for role, info in roles.items() if info}
