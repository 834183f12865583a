"""The most that one command may spend, and what it has spent."""

import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from stou.calls.prices import Price, price_basis, read_prices
from stou.errors import StouError, plural
from stou.models.interface import Usage
from stou.terminal import Listener

UNITS = ("calls", "tokens", "money")

# No separators, since "1,000" and "1.000" each mean two things.
_LIMIT = re.compile(rf"({'|'.join(UNITS)})\s*=\s*(\d{{1,15}}(?:\.\d+)?)\s*([km]?)", re.IGNORECASE)
# Neither speech nor its recognition is sold by the token.
_WITHOUT_TOKENS = ("transcriber", "engine")
_SCALES = {"": 1, "k": 10**3, "m": 10**6}

Amounts = dict[str, float]
"""An amount for each unit of a budget."""


@dataclass
class Account:
    """One role's calls."""

    name: str
    price: Price | None
    in_flight: int = 0
    answered: int = 0
    unanswered: int = 0
    usage: Usage = field(default_factory=Usage)
    lacks_tokens: bool = False

    def amounts(self, *, with_in_flight: bool) -> Amounts:
        """Calls in flight are taken to cost what the answered ones did on average."""
        in_flight = self.in_flight * with_in_flight
        scale = 1 + in_flight / self.answered if self.answered else 1
        done = amounts_of(0, self.usage, self.price)
        calls = self.answered + self.unanswered + in_flight
        return {unit: amount * scale for unit, amount in done.items()} | {"calls": calls}


class Budget:
    def __init__(
        self,
        limits: Sequence[str],
        prices: Sequence[str],
        names: Mapping[str, str],
        free: Container[str] = (),
        shared: list[Account] | None = None,
    ):
        """`names` has each role's model. The calls of the roles in `free` are not counted. The
        limits hold for the sum of `shared`, to which the roles' own accounts are added."""
        self.limits, self.given_prices = read_limits(limits), tuple(prices)
        self.prices = read_prices(prices, [names])
        charged = {role: name for role, name in names.items() if role not in free}
        self._accounts = {r: Account(n, self.prices.get((r, n))) for r, n in charged.items()}
        self._all = [] if shared is None else shared
        self._all += self._accounts.values()
        unpriced = [role for role, account in self._accounts.items() if account.price is None]
        if "money" in self.limits and unpriced:
            flags = " ".join(f"--price {role}=IN/OUT" for role in unpriced)
            raise StouError(
                f"--budget money needs every model's price. Add {flags}, the prices of a million "
                "input and a million output tokens; 0/0 marks a model as free."
            )

    @property
    def counts_tokens(self) -> bool:
        return bool(self.limits.keys() - {"calls"})

    def objection(self, role: str) -> str | None:
        """The reason why the budget allows no further call, or None if it does."""
        if not self.limits or role not in self._accounts:
            return None
        for account in self._accounts.values():
            priced = "money" in self.limits and account.price != Price(0, 0)
            if account.lacks_tokens and (priced or "tokens" in self.limits):
                return (
                    f"{account.name} does not report its tokens, so the budget cannot be kept. Use "
                    "--budget calls=N instead"
                )
        if limit := self.used_up():
            return (
                f"the budget of {limit} is used up. The same command goes on, and may spend as "
                "much again"
            )
        return None

    def used_up(self) -> str | None:
        """The limit that has been reached, if any, as `--budget` takes it."""
        spent = self._spent(with_in_flight=True)
        for unit, limit in self.limits.items():
            if spent[unit] >= limit:
                return f"{unit}={limit:.15g}"
        return None

    @property
    def spent_by_others(self) -> bool:
        """Whether other runs of the command have made calls."""
        own = set(map(id, self._accounts.values()))
        return any(account.answered for account in self._all if id(account) not in own)

    def began(self, role: str) -> None:
        if account := self._accounts.get(role):
            account.in_flight += 1

    def answered(self, role: str, usage: Usage, *, blocked: bool) -> None:
        if account := self._accounts.get(role):
            account.in_flight -= 1
            account.answered += 1
            account.usage += usage
            account.lacks_tokens |= usage == Usage() and not blocked and role not in _WITHOUT_TOKENS

    def failed(self, role: str, *, billable: bool) -> None:
        if account := self._accounts.get(role):
            account.in_flight -= 1
            account.unanswered += billable

    def tell(self, listener: Listener) -> None:
        """Says what was spent, if it has a price or the user gave a budget."""
        paid = [account for account in self._all if account.answered]
        prices = [account.price for account in paid if account.price]
        if not (self.limits or self.given_prices or prices):
            return
        spent = self._spent(with_in_flight=False)
        money = f", which cost {spent['money']:,.2f} {price_basis(prices)}" if prices else ""
        unpriced = dict.fromkeys(account.name for account in paid if not account.price)
        if money and unpriced:
            money += f", not counting {' and '.join(unpriced)}"
        calls, tokens = plural(round(spent["calls"]), "call"), round(spent["tokens"])
        listener.notice(f"This command made {calls} of {tokens:,} tokens{money}.")

    def _spent(self, *, with_in_flight: bool) -> Mapping[str, float]:
        spent: Counter[str] = Counter()
        for account in self._all:
            spent.update(account.amounts(with_in_flight=with_in_flight))
        return spent


def amounts_of(calls: int, usage: Usage, price: Price | None) -> Amounts:
    money = price.of(usage) if price else 0
    return {"calls": calls, "tokens": usage.input_tokens + usage.output_tokens, "money": money}


def read_limits(texts: Sequence[str]) -> Amounts:
    limits: Amounts = {}
    for text in texts:
        found = _LIMIT.fullmatch(text.strip())
        # In floats, 2.007k is a little over 2,007, and would allow one call more.
        limit = float(Decimal(found[2]) * _SCALES[found[3].lower()]) if found else 0
        if not found or not limit or (found[1].lower() != "money" and limit % 1):
            raise StouError(
                f"--budget {text}: write calls=N, tokens=N or money=N, with N above 0 and without "
                "separators, such as calls=500, tokens=2M or money=12.50. Only money has fractions."
            )
        if limits.setdefault(found[1].lower(), limit) != limit:
            raise StouError(f"--budget {text}: {found[1]} already has another limit. Give it one.")
    return limits
