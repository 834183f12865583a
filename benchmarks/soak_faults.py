"""The soak's servers: what goes wrong in them, and their log of every request."""

import asyncio
import json
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from loopback import Call, answer, response

GOOD = "good"
RATES = {"429": 0.001, "500": 0.02, "cut": 0.01, "stall": 0.002, "unreadable": 0.03}
"""The chance of each at any one request. A "429" starts a storm that turns every request away."""

_FEWEST_EXPECTED = 6
_STORM_S = 1.5
_LATENCY_S = (0.01, 0.05)
# These are unreadable more often than one run asks, so that runs also end incomplete.
_STUBBORN_ONE_IN, _STUBBORN_TRIES = 150, 4
# Each holds a score that a careless reader would take.
_UNREADABLE = ("", "1 or 2", '{"score": 1} {"score": 0}', '{"score": 1', "It lists 2 options.")
_CLOSE = "Connection: close"


@dataclass(frozen=True)
class Entry:
    start: int
    """Which start of the command sent it, counting from 0."""
    call: Call
    result: str
    """`GOOD`, or a key of `RATES`."""


@dataclass
class Weather:
    """One `respond` for both servers. Without a seed, nothing goes wrong."""

    seed: int | None = None
    calls: int = 1
    stall_s: float = 0
    start: int = 0
    log: list[Entry] = field(default_factory=list)
    answered: set[Call] = field(default_factory=set)
    _tries: Counter[Call] = field(default_factory=Counter)
    _storm_ends_s: dict[str, float] = field(default_factory=dict)
    _logging: threading.Lock = field(default_factory=threading.Lock)

    async def respond(self, call: Call) -> bytes:
        self._tries[call] += 1
        chance = random.Random(f"{self.seed} {call} {self._tries[call]}")
        result = GOOD if self.seed is None else self._fate(call, chance)
        with self._logging:
            receipt = len(self.log)
            self.log.append(Entry(self.start, call, result))
        if result == GOOD:
            self.answered.add(call)
        await asyncio.sleep(self.stall_s if result == "stall" else chance.uniform(*_LATENCY_S))
        error = json.dumps({"error": {"message": f"the soak's {result}"}}).encode()
        if result == "429":
            return response(429, error, *["Retry-After: 1"] * (chance.random() < 0.5))
        if result in ("500", "stall"):
            return response(500, error)
        text = chance.choice(_UNREADABLE) if result == "unreadable" else answer(call)
        body = _completion(call, text, receipt)
        if result == "cut":
            return response(200, body, _CLOSE)[: -chance.randint(1, len(body))]
        return response(200, body)

    def _fate(self, call: Call, chance: random.Random) -> str:
        if time.monotonic() < self._storm_ends_s.get(server_of(call), 0):
            return "429"
        judged = server_of(call) == "judge"
        if judged and call.content % _STUBBORN_ONE_IN == 0 and self._tries[call] <= _STUBBORN_TRIES:
            return "unreadable"
        for fault, rate in RATES.items():
            # A small suite needs higher rates to meet every fault.
            likely = chance.random() < max(rate, _FEWEST_EXPECTED / self.calls)
            if likely and (judged or fault != "unreadable"):
                if fault == "429":
                    self._storm_ends_s[server_of(call)] = time.monotonic() + _STORM_S
                return fault
        return GOOD


def server_of(call: Call) -> str:
    return "judge" if call.kind.endswith("_judge") else "model"


def _completion(call: Call, text: str, receipt: int) -> bytes:
    """The output tokens are the request's place in the log, which ties a stored row to it."""
    usage = {"prompt_tokens": call.size_bytes // 400 + 1, "completion_tokens": receipt + 1}
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return json.dumps({"model": "loopback", "choices": [choice], "usage": usage}).encode()
