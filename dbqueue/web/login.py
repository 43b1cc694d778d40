"""The login of `dbqueue web`: a token or a password, traded for a session cookie.

No address counts as trusted, not even loopback. So a page that points its own name at this
machine gets no further than the form: the browser keeps the cookie for the name that logged in.
"""

import hmac
import secrets
import time
from collections import deque
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from dbqueue.durations import DAY, MINUTE
from dbqueue.web.guard import own_path
from dbqueue.web.inputs import own_page, read_form
from dbqueue.web.rendering import render

SESSION_SECONDS = int(7 * DAY)
GUESSES_A_MINUTE = 10  # wrong passwords, from one address


class Login:
    def __init__(self, password: str | None, port: int) -> None:
        self.token = None if password else secrets.token_urlsafe(24)
        self.routes = [
            Route("/login", self._log_in, methods=["GET", "POST"]),
            Route("/logout", self._log_out, methods=["POST"]),
        ]
        self._secret = _comparable(password or self.token or "")
        self._cookie = f"dbqueue-{port}"  # a host's ports share their cookies
        self._sessions: dict[str, float] = {}  # each with its end
        self._guesses: deque[tuple[float, str]] = deque(maxlen=10_000)

    async def authorize(self, request: Request) -> bool | Response:
        path = own_path(request)
        if path == "/login" or path.startswith("/static/"):
            return True
        if self._sessions.get(request.cookies.get(self._cookie, ""), 0) > time.time():
            return True
        root = "../" * (path.count("/") - 1) or "./"
        page = own_page(f"{path[1:]}?{request.scope['query_string'].decode('latin-1')}".rstrip("?"))
        wanted = f"?next={quote(page)}" if page and request.method == "GET" else ""
        return RedirectResponse(f"{root}login{wanted}", 303)

    async def _log_in(self, request: Request) -> Response:
        if request.method != "POST":
            return self._form(request, 200)
        form = await read_form(request)
        address, now = request.client.host if request.client else "", time.time()
        recent = sum(at > now - MINUTE and who == address for at, who in self._guesses)
        # A token cannot be guessed, and limiting it would only let others lock its owner out.
        if not self.token and recent >= GUESSES_A_MINUTE:
            return self._form(request, 429, "Too many wrong passwords. Wait a minute.")
        given = form.get("secret", "")
        if self.token:
            given = given.rpartition("#")[2]  # the whole link was pasted
        if not hmac.compare_digest(_comparable(given), self._secret):
            self._guesses.append((now, address))
            what = (
                "token. Each start of `dbqueue web` prints a new one" if self.token else "password"
            )
            return self._form(request, 403, f"That is not the {what}.")

        session = secrets.token_urlsafe(32)
        self._sessions = {id: end for id, end in self._sessions.items() if end > now}
        self._sessions[session] = now + SESSION_SECONDS
        response = RedirectResponse(f"./{own_page(form.get('next', ''))}", 303)
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(self._cookie, session, SESSION_SECONDS, secure=secure, httponly=True)
        return response

    async def _log_out(self, request: Request) -> Response:
        self._sessions.pop(request.cookies.get(self._cookie, ""), None)
        response = RedirectResponse("./login", 303)
        response.delete_cookie(self._cookie)
        return response

    def _form(self, request: Request, status: int, message: str = "") -> Response:
        return render(request, "login", status, message=message, by_token=bool(self.token))


def _comparable(secret: str) -> bytes:
    return secret.strip().encode(errors="replace")
