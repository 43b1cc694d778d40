"""Where a job was enqueued, so that a wait for it looks in the right database."""

from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from sqlalchemy import URL

from dbqueue.store.caller import Caller, ConnectionCaller, SessionCaller

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from dbqueue.app import App

# In the `info` of a session in whose transaction `dbqueue.testing.drain` has run jobs.
DRAINED = "dbqueue.drained"

# A psycopg connection forgets its parameters when it closes, and listing them is slow.
_urls: WeakKeyDictionary[Any, URL] = WeakKeyDictionary()


class Origin(NamedTuple):
    url: URL
    session: "ref[Session] | None" = None  # weak: a kept JobRef must not keep a connection

    def drained_session(self) -> "Session | None":
        """A test's session, if jobs have run where only it can see them."""
        session = self.session() if self.session else None
        if session is not None and DRAINED in session.info and session.in_transaction():
            return session
        return None


def origin_of(caller: Caller) -> Origin:
    if isinstance(caller, ConnectionCaller):
        session = ref(caller.db) if isinstance(caller, SessionCaller) else None
        return Origin(caller.connection().engine.url, session)
    if (url := _urls.get(caller.db)) is None:
        info = caller.db.info
        url = URL.create("postgresql", query=info.get_parameters() | {"password": info.password})
        _urls[caller.db] = url
    return Origin(url)


def where_to_wait(app: "App", origin: Origin | None) -> str:
    """The app's database, unless it has none or the job went to another."""
    from dbqueue.settings import load_settings
    from dbqueue.urls import conninfo, parameters

    settings = load_settings()
    actual = parameters(origin.url) if origin else {}
    place = actual.keys() & {"host", "port", "dbname", "service"}
    if origin and place:  # an engine may also have its address in connect_args
        named = app.database or settings.database_url
        known = {"port": "5432"} | (parameters(named) if named else {})
        if not named or any(known.get(key) != actual[key] for key in place):
            return conninfo(origin.url)
    return conninfo(settings.direct_url or settings.resolve_database(app.database))
