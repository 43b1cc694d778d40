"""/live, /ready and /metrics. The supervisor serves them, so no job can hold them up."""

import logging
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from time import monotonic
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from dbqueue.errors import SetupError
from dbqueue.worker.counts import Counts
from dbqueue.worker.metrics import Metrics
from dbqueue.worker.spawn import Spawned

if TYPE_CHECKING:
    from dbqueue.worker.supervisor import Supervisor

log = logging.getLogger("dbqueue.worker")

STALLED_AFTER = 30.0  # the supervisor makes a round every half second
_PLAIN = "text/plain; charset=utf-8"


class Health:
    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor = supervisor
        self._metrics = Metrics(supervisor.children, lambda: self.why_not_ready() is None)
        self._registry = CollectorRegistry()
        self._registry.register(self._metrics)
        host, port = supervisor.settings.health_host, supervisor.settings.health_port or 0
        try:
            server = _Server(host.strip("[]"), port, self)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise SetupError(
                f"Cannot serve the probes on {host}, port {port}: {reason}. "
                "Choose another --health-port or --health-host."
            ) from None
        threading.Thread(target=server.serve_forever, name="dbqueue-health", daemon=True).start()
        shown = f"[{host.strip('[]')}]" if ":" in host else host
        log.info("Probes and metrics are at http://%s:%d", shown, server.server_address[1])

    def record(self, child: Spawned, counts: object) -> None:
        assert isinstance(counts, Counts)
        self._metrics.add(child, counts)

    def why_not_live(self) -> str | None:
        """Only what a restart would cure. The supervisor replaces its own stuck processes."""
        stalled = monotonic() - self._supervisor.stepped_at > STALLED_AFTER
        return "its supervisor has stalled" if stalled else None

    def why_not_ready(self) -> str | None:
        return self._supervisor.unready() or self.why_not_live()

    def answer(self, path: str, accept: str) -> tuple[int, str, bytes]:
        """The status, the content type and the body."""
        match path.partition("?")[0].rstrip("/"):
            case "/metrics":
                encode, content_type = choose_encoder(accept)
                return 200, content_type, encode(self._registry)
            case "/live":
                reason = self.why_not_live()
            case "/ready":
                reason = self.why_not_ready()
            case _:
                return 404, _PLAIN, b"There are /live, /ready and /metrics.\n"
        said = f"The worker is not ok: {reason}." if reason else "ok"
        return 503 if reason else 200, _PLAIN, f"{said}\n".encode()


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, health: Health) -> None:
        self.health = health
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Request)


class _Request(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10  # a silent client gives its thread back

    def handle(self) -> None:
        with suppress(ConnectionError):  # a prober may hang up at any point
            super().handle()

    def do_GET(self) -> None:
        status, kind, body = self.server.health.answer(self.path, self.headers.get("Accept", ""))
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "dbqueue"

    def log_message(self, format: str, *args: Any) -> None:
        pass  # probes would drown the log
