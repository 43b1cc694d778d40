"""Where the jobs of a worker get their sessions."""

import itertools
import os
import select
import socket
import threading
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ReadOnlySqlTransaction
from sqlalchemy import Connection, Engine, create_engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DisconnectionError
from sqlalchemy.orm import Session, sessionmaker

from dbqueue.app import App
from dbqueue.errors import WrongType
from dbqueue.running.connections import leave_autocommit
from dbqueue.running.host import Host
from dbqueue.settings import Settings
from dbqueue.store import outcomes, workers
from dbqueue.store.caller import ConnectionCaller
from dbqueue.store.connection import new_id
from dbqueue.urls import conninfo

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

# Async jobs queue for these: a connection for each of a hundred slots would exhaust a server.
MOST_ASYNC_CONNECTIONS = 20


class WorkerHost(Host):
    """Uses the app's sessionmaker or engine. With only a URL, it makes engines on first use."""

    def __init__(self, app: App, settings: Settings, id: int) -> None:
        super().__init__(app, f"{socket.gethostname()}:{os.getpid()}", settings.keep_finished > 0)
        self.id = id
        self.label = workers.label(id)
        self.database = settings.resolve_database(app.database)
        self.conninfo = conninfo(self.database)
        self.new_claim = itertools.count(new_id()).__next__
        self.own_engine: Engine | None = None
        self.own_async_engine: AsyncEngine | None = None
        self._settings = settings
        self._lock = threading.Lock()

    def session(self) -> Session:
        with self._lock:
            maker = self._sessionmaker
        session = maker()
        if not isinstance(session, Session):
            raise WrongType("App(sessionmaker=...) must make a Session. See async_sessionmaker=.")
        self._bind(session, maker)
        return session

    def async_session(self) -> "AsyncSession":
        maker = self._async_sessionmaker
        session = maker()
        if not hasattr(session, "sync_session"):
            raise WrongType("App(async_sessionmaker=...) must make an AsyncSession.")
        self._bind(session.sync_session, maker)
        return session

    def connected(self, connection: Connection) -> None:
        leave_autocommit(connection)

    def began(self, connection: Connection) -> None:
        labelled = connection.get_execution_options().get("dbqueue_own")
        if not labelled and connection.dialect.name == "postgresql":
            outcomes.label_transaction(ConnectionCaller(connection, self.app.schema), self.label)

    def began_loading(self, connection: Connection) -> None:
        # Spares the round trips of BEGIN and COMMIT. The next checkout undoes it.
        if connection.get_execution_options().get("dbqueue_own") and not connection.dispatch.begin:
            driver: Any = connection.connection.dbapi_connection
            driver.autocommit = True

    def failed(self, error: BaseException) -> None:
        pass  # the job's log line tells, once the outcome is saved

    def _bind(self, session: Session, maker: object) -> None:
        """Give the session a default bind on which its writes can commit with the job."""
        binds = getattr(maker, "kw", {}).get("binds") or {}
        if session.bind is None and self.database in binds.values():
            engine: Any = self.database
            session.bind = getattr(engine, "sync_engine", engine)

    @cached_property
    def _sessionmaker(self) -> Callable[[], Session]:
        if self.app.sessionmaker is not None:
            return self.app.sessionmaker
        engine = self.database
        if not isinstance(engine, Engine):
            options = self._engine_options(self._settings.threads)
            engine = self.own_engine = create_engine("postgresql+psycopg://", **options)
            _look_after_connections(engine)
        return sessionmaker(engine, expire_on_commit=False)

    @cached_property
    def _async_sessionmaker(self) -> "Callable[[], AsyncSession]":
        from sqlalchemy.ext.asyncio import AsyncEngine, async_sessionmaker, create_async_engine

        if self.app.async_sessionmaker is not None:
            return self.app.async_sessionmaker
        engine = self.database
        if not isinstance(engine, AsyncEngine):
            options = self._engine_options(min(self._settings.async_slots, MOST_ASYNC_CONNECTIONS))
            engine = self.own_async_engine = create_async_engine("postgresql+psycopg://", **options)
            _look_after_connections(engine.sync_engine)
        return async_sessionmaker(engine, expire_on_commit=False)

    def _engine_options(self, size: int) -> dict[str, Any]:
        own = {"application_name": self.label, "prepare_threshold": None}
        return {
            "connect_args": conninfo_to_dict(self.conninfo) | own,
            "pool_size": size,
            "max_overflow": 1,  # for the claimer, when a limit's key needs a model
            "pool_timeout": None,  # the job's own timeout applies
            "pool_use_lifo": True,
            "hide_parameters": True,
            "execution_options": {"dbqueue_own": True},
        }


def _look_after_connections(engine: Engine) -> None:
    @event.listens_for(engine, "checkout")
    def check(connection: Any, record: Any, _: object) -> None:
        # A server says nothing to an idle client but goodbye. Unlike a ping, this is no round trip.
        idle = select.poll()
        idle.register(record.driver_connection.fileno(), select.POLLIN)
        if idle.poll(0):
            raise DisconnectionError
        if connection.autocommit:
            connection.autocommit = False

    @event.listens_for(engine, "handle_error")
    def look_for_the_primary(context: ExceptionContext) -> None:
        if isinstance(context.original_exception, ReadOnlySqlTransaction):
            context.is_disconnect = True
