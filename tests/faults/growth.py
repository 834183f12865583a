"""Searches for text on which a parser's time grows faster than its length.

It measures time, so it is a script and not a test: `python tests/faults/growth.py [SECONDS]`.
"""

import random
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import hostile

CHARS = 4_800
LONGER = 4
# Linear work grows 4 times and quadratic work 16 times.
MOST_GROWTH = 9
NOTICEABLE_S, GIVE_UP_S = 0.05, 1.0


def cost_s(read, head, unit, tail, chars):
    text = head + unit * (chars // len(unit)) + tail
    began_s = time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, GIVE_UP_S)
    try:
        read(text)
    except TimeoutError:
        return float("inf")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return time.process_time() - began_s


def search(name, read, pieces, budget_s):
    chance, tried, found = random.Random(name), 0, 0
    end_s = time.process_time() + budget_s
    while time.process_time() < end_s:
        sizes = (chance.randint(0, 2), chance.randint(1, 3), chance.randint(0, 2))
        parts = ["".join(chance.choices(pieces, k=size)) for size in sizes]
        # Half of the texts look like an object, or they would seldom get as far as its repair.
        if chance.random() < 0.5:
            parts = ["{a:" + parts[0], parts[1], parts[2] + "}"]
        cost = partial(cost_s, read, *parts)
        tried += 1
        if (long_s := cost(CHARS * LONGER)) < NOTICEABLE_S:
            continue
        grows = long_s > MOST_GROWTH * cost(CHARS) or long_s > GIVE_UP_S
        # A second look, since one collection of garbage can look like growth.
        if grows and (long_s > GIVE_UP_S or cost(CHARS * LONGER) > MOST_GROWTH * cost(CHARS)):
            print(f"{name}: {long_s:.2f} s on {parts[0]!r} + {parts[1]!r} * n + {parts[2]!r}")
            found += 1
    print(f"{name}: {found} of {tried:,} shapes grow faster than their length")
    return found


def give_up(*_):
    raise TimeoutError


def main():
    signal.signal(signal.SIGVTALRM, give_up)
    with tempfile.TemporaryDirectory() as folder:
        parsers = {
            "probes": (hostile.read_probes, hostile.PROBE),
            "verdicts": (hostile.read_verdicts, hostile.VERDICT),
            "prompts": (hostile.read_prompts, hostile.PROMPT),
            "tables": (partial(hostile.read_table, folder=Path(folder)), hostile.TABLE),
        }
        budget_s = float(sys.argv[1] if sys.argv[1:] else 60) / len(parsers)
        found = [search(name, *parser, budget_s) for name, parser in parsers.items()]
    sys.exit(1 if any(found) else 0)


if __name__ == "__main__":
    main()
