"""A TCP proxy on loopback that delays bytes as a distant network does, without slowing their flow.

It uses threads because an event loop's timers are only good to a millisecond.
"""

import multiprocessing
import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import make_url

from benchmarks.events import now
from benchmarks.server import with_parts
from benchmarks.trial import NotRun


@contextmanager
def delayed(url: str, round_trip: float) -> Iterator[str]:
    """A URL for the same database, `round_trip` seconds further away."""
    parts = make_url(url)
    if not parts.host:
        raise NotRun("the proxy needs a URL with a TCP host")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = (listener, (parts.host, parts.port or 5432), round_trip / 2)
        process = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
        process.start()
        try:
            yield with_parts(url, host="127.0.0.1", port=listener.getsockname()[1])
        finally:
            process.kill()
            process.join()


def _serve(listener: socket.socket, server: tuple[str, int], delay: float) -> None:
    while True:
        near, _ = listener.accept()
        far = socket.create_connection(server)
        for source, sink in ((near, far), (far, near)):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link(source, sink, delay)
            threading.Thread(target=link.receive, daemon=True).start()
            threading.Thread(target=link.deliver, daemon=True).start()


class _Link:
    """One direction of one connection."""

    def __init__(self, source: socket.socket, sink: socket.socket, delay: float) -> None:
        self.source, self.sink, self.delay = source, sink, delay
        self.in_flight: queue.SimpleQueue[tuple[float, bytes] | None] = queue.SimpleQueue()

    def receive(self) -> None:
        with suppress(OSError):
            while data := self.source.recv(65536):
                self.in_flight.put((now() + self.delay, data))
        self.in_flight.put(None)

    def deliver(self) -> None:
        with suppress(OSError):
            for due, data in iter(self.in_flight.get, None):
                if (early := due - now()) > 0:
                    time.sleep(early)
                self.sink.sendall(data)
            self.sink.shutdown(socket.SHUT_WR)
