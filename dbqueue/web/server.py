"""The dashboard on a port of its own, behind a login."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from dbqueue.app import App
from dbqueue.errors import SetupError
from dbqueue.web.guard import Guard
from dbqueue.web.login import Login
from dbqueue.web.site import site


@contextmanager
def serving(
    app: App,
    host: str = "127.0.0.1",
    port: int = 8765,
    password: str | None = None,
    read_only: bool = False,
) -> Iterator[str]:
    """Serves from a thread until the block ends. Yields the link to open.

    Without a password the link holds a token: after the `#`, which a browser never sends, so that
    it reaches no log.
    """
    with _listening(host.strip("[]"), port) as listener:
        address, port = listener.getsockname()[:2]
        login = Login(password, port)
        dashboard = Guard(site(app, read_only, login.routes), login.authorize)
        config = uvicorn.Config(
            dashboard,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=5,
        )
        config.load()
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        base = f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
        try:
            yield f"{base}login#{login.token}" if login.token else base
        finally:
            server.should_exit = True
            thread.join()


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise SetupError(
            f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
