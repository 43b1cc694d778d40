"""Tells a user's mistake, which gets one line, from a fault in code, which keeps its traceback."""

import re
from traceback import walk_tb

import psycopg
from psycopg import errors

from dbqueue.errors import Error

# A failed connection carries no SQLSTATE, only libpq's words.
_CONNECTION_FIXES = {
    r"password|authentication failed": "Check the user and the password in the database URL.",
    r"database .* does not exist|no such database": "Create it, or correct the database URL.",
    r"role .* does not exist": "Create the role, or correct the user in the database URL.",
    r"certificate file|invalid \w+ value": "Correct the TLS or other options in the database URL.",
}


def explain(error: Exception) -> str | None:
    """What went wrong and how to fix it, or None if the traceback says it better."""
    if _raised_while_importing_the_app(error):
        return None
    if isinstance(error, Error):
        return str(error)
    cause = getattr(error, "orig", error)  # SQLAlchemy wraps the driver's errors
    if not isinstance(cause, psycopg.Error):
        return None
    said = (cause.diag.message_primary or str(cause)).partition("\n")[0].strip().removesuffix(".")
    match cause:
        case errors.UndefinedTable() | errors.InvalidSchemaName():
            return f"Postgres says: {said}. Run `dbqueue migrate`."
        case errors.DuplicateTable() | errors.DuplicateFunction() | errors.DuplicateObject():
            return f"Postgres says: {said}. Give dbqueue a schema of its own with --schema."
        case errors.InsufficientPrivilege():
            return f"Postgres says: {said}. Grant the right, or connect as a role that has it."
        case errors.ReadOnlySqlTransaction():
            return f"Postgres says: {said}. Connect to the primary server."
        case psycopg.OperationalError(sqlstate=None):
            fixes = (fix for words, fix in _CONNECTION_FIXES.items() if re.search(words, said))
            fix = next(fixes, "Check that Postgres is running, and the database URL.")
            return f"Cannot use the database: {said.removeprefix('connection failed: ')}. {fix}"
        case psycopg.OperationalError() | errors.RaiseException():
            return f"Postgres says: {said}."
    return None


def is_passing(error: psycopg.Error) -> bool:
    """Whether waiting may help: the server is down, starting, or not yet the primary."""
    if isinstance(error, errors.ReadOnlySqlTransaction):
        return True
    refused = any(re.search(words, str(error)) for words in _CONNECTION_FIXES)
    return isinstance(error, psycopg.OperationalError) and not refused


def _raised_while_importing_the_app(error: Exception) -> bool:
    return any(
        frame.f_code.co_name == "<module>"
        and frame.f_code.co_filename != "<string>"  # the line that starts a worker's child
        and not frame.f_globals.get("__name__", "").startswith("dbqueue.")
        for frame, _ in walk_tb(error.__traceback__)
    )
