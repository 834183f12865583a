"""The least that a client can do: ready bodies of a run's sizes, sent from threads.

python benchmarks/bare_client.py URL INSTANCES BODY_BYTES IN_FLIGHT
"""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

JUDGE_BYTES = 3000


def main(url: str, instances: int, body_bytes: int, in_flight: int) -> None:
    address, own = urlsplit(url), threading.local()
    bodies = [b"x" * body_bytes, b"<reply>".ljust(JUDGE_BYTES)]

    def send(number: int) -> None:
        if not hasattr(own, "connection"):
            own.connection = HTTPConnection(address.netloc)
        own.connection.request("POST", f"{address.path}/chat/completions", bodies[number % 2])
        own.connection.getresponse().read()

    with ThreadPoolExecutor(in_flight) as pool:
        list(pool.map(send, range(6 * instances)))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
