"""A network that can fail: a proxy on loopback, in front of a Postgres server."""

import socket
import threading
from contextlib import AbstractContextManager, suppress

from dbqueue.urls import parameters


class Proxy(AbstractContextManager):
    def __init__(self, url):
        self.target = url  # where new connections go
        self.listens = 0  # how many connections have sent LISTEN
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._links = set()
        self._refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        _in_background(self._accept)

    @property
    def url(self):
        given = parameters(self.target)
        login = ":".join(given[key] for key in ("user", "password") if key in given)
        return f"postgresql://{login}@127.0.0.1:{self.port}/{given['dbname']}"

    def __exit__(self, *_):
        self.drop()
        self._flowing.set()
        _close(self._listener)

    def stall(self):
        """Nothing gets through, and nothing is closed."""
        self._flowing.clear()

    def drop(self):
        """Close every connection, and each new one."""
        self._refusing = True
        for link in list(self._links):
            link.close()

    def heal(self):
        self._refusing = False
        self._flowing.set()

    def deafen(self, everyone=False):
        """Silently discard the traffic of the listening connections. New ones get through."""
        for link in list(self._links):
            link.deaf = link.listens or everyone

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with client, suppress(OSError), _connect(self.target) as server:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link = _Link(client, server)
            self._links.add(link)
            if not self._refusing:
                back = _in_background(self._pump, link, server, client)
                self._pump(link, client, server)
                back.join()
            self._links.discard(link)

    def _pump(self, link, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._flowing.wait()
                if not link.deaf:
                    sink.sendall(data)
                if data[5:12] == b"LISTEN " and source is link.client:
                    link.listens = True
                    self.listens += 1
        self._flowing.wait()
        link.close()


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.listens = self.deaf = False

    def close(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _connect(url):
    given = parameters(url)
    host, port = given.get("host", "localhost"), int(given.get("port", 5432))
    if not host.startswith("/"):
        return socket.create_connection((host, port))
    server = socket.socket(socket.AF_UNIX)
    try:
        server.connect(f"{host}/.s.PGSQL.{port}")
    except OSError:
        server.close()
        raise
    return server


def _close(listener):
    with suppress(OSError):
        listener.shutdown(socket.SHUT_RDWR)  # wakes its `accept`
    listener.close()


def _in_background(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread
