"""What a run needs from whoever runs it: a worker, or a test."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from dbqueue.store import outcomes
from dbqueue.store.database import Database

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.ext.asyncio import AsyncSession
    from sqlalchemy.orm import Session

    from dbqueue.app import App


class Host(ABC):
    def __init__(self, app: "App", name: str, keeps_history: bool) -> None:
        self.app = app
        self.name = name
        self.keeps_history = keeps_history

    @abstractmethod
    def session(self) -> "Session": ...

    @abstractmethod
    def async_session(self) -> "AsyncSession": ...

    def connected(self, connection: "Connection") -> None:  # noqa: B027
        """A job's session is beginning a transaction, and has sent nothing in it yet."""

    @abstractmethod
    def began(self, connection: "Connection") -> None:
        """A job's session has begun a transaction in which it may write."""

    @abstractmethod
    def began_loading(self, connection: "Connection") -> None:
        """A job's session has begun a transaction in which it will only load the arguments."""

    @abstractmethod
    def failed(self, error: BaseException) -> None:
        """An attempt has failed with this error."""

    def closed(self, maker: object) -> None:
        """A job's session is closed. A scoped_session must not hand it to the next job."""
        if scope := getattr(maker, "registry", None):
            scope.clear()

    def has_written(self, db: Database) -> bool:
        return outcomes.has_written(db)
