"""Proxy settings hold for other hosts, and never for this machine. The proxies are on loopback."""

import socket
import socketserver
import threading

import pytest
from support.gemini_server import MODEL, GeminiServer, isolate

# Never looked up: the client hands the name to the proxy, which answers from the test's server.
FAR = "http://model.invalid/v1"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def socks(server):
    hosts = []

    def pump(source, sink):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(257)
            self.request.sendall(b"\5\0")
            hosts.append(self.request.recv(262)[5:-2].decode())
            self.request.sendall(b"\5\0\0\1" + bytes(6))
            port = int(server.url.split(":")[2].removesuffix("/v1"))
            with socket.create_connection(("127.0.0.1", port)) as inner:
                back = threading.Thread(target=pump, args=(inner, self.request), daemon=True)
                back.start()
                pump(self.request, inner)
                back.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads, proxy.hosts = True, hosts
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy
        proxy.shutdown()


def test_socks_carries_calls_to_other_hosts_alone(job, server, socks, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{socks.server_address[1]}")
    assert job.run("--base-url", FAR).rate() == (3, 3)
    assert set(socks.hosts) == {"model.invalid"}


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_an_http_proxy_likewise(job, server, new_server, monkeypatch, host):
    proxy = new_server()
    monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
    near = server.url.replace("127.0.0.1", host)
    assert job.run("--base-url", near, "--judge-base-url", FAR).rate() == (3, 3)
    assert {call.body["model"] for call in proxy.calls} == {"grader"}
    assert {call.body["model"] for call in server.calls} == {"subject"}


@pytest.mark.parametrize("scheme", ["http", "socks5", "socks4"])
def test_gemini_on_loopback_is_reached_directly(job, new_server, monkeypatch, scheme):
    google, proxy = GeminiServer(), new_server()
    isolate(monkeypatch, google.url)
    monkeypatch.setenv("ALL_PROXY", proxy.url.removesuffix("/v1").replace("http", scheme))
    result = job.run("--model", f"gemini/{MODEL}", "--base-url", google.url)
    google.stop()
    assert (result.rate(), proxy.calls) == ((3, 3), [])


def test_a_proxy_that_cannot_be_used_is_named_without_its_password(job, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://me:open-sesame@127.0.0.1:9")
    result = job.run("--base-url", FAR)
    assert (result.code, "ALL_PROXY" in result.err, "sesame" in result.err) == (2, True, False)
