"""Models as arguments: a job must be able to find its rows once the caller has committed."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import inspect
from sqlalchemy.exc import InvalidRequestError

from dbqueue.arguments import has_key
from dbqueue.errors import WrongValue
from dbqueue.store.caller import Caller


def secure_rows(caller: Caller | None, instances: Sequence[object]) -> None:
    """Flush the instances that lack a key, and refuse those that might never commit."""
    for instance in instances:
        state: Any = inspect(instance)
        name = type(instance).__name__
        if caller is not None:
            caller.model = instance
        if state.transient:
            raise WrongValue(
                f"This {name} is in no session. Add it before you enqueue a job on it."
            )
        if _is_uncommitted(state) and not (caller and _shares_transaction(caller, state)):
            raise WrongValue(
                f"This {name} is not committed, and belongs to another transaction than the job. "
                "Enqueue with its own session, or commit it first."
            )
        if not has_key(instance) or (state.pending and _job_would_commit_first(state)):
            _flush(state.session, name)


def _is_uncommitted(state: Any) -> bool:
    if state.pending:
        return True
    # SQLAlchemy has no public way to ask whether a flushed row is new in this transaction.
    transaction = state.session and state.session._transaction
    while transaction is not None and state not in transaction._new:
        transaction = transaction.parent
    return transaction is not None


def _shares_transaction(caller: Caller, state: Any) -> bool:
    if state.session is caller.db:
        return True
    return bool(_connection_of(state).driver_connection is caller.driver_connection())


def _job_would_commit_first(state: Any) -> bool:
    """In AUTOCOMMIT a worker could look for the row before the session has sent it."""
    autocommit = getattr(_connection_of(state).dbapi_connection, "autocommit", False)
    return bool(autocommit) and not state.session._flushing


def _connection_of(state: Any) -> Any:
    return state.session.connection(bind_arguments={"mapper": state.mapper}).connection


def _flush(session: Any, name: str) -> None:
    try:
        session.flush()
    except InvalidRequestError as error:
        if "already flushing" not in str(error):
            raise
        raise WrongValue(
            f"This {name} gets its key later in this flush. Enqueue in `after_insert` or "
            "`after_flush`, not in an event before them."
        ) from None
