"""The options that every command shares, and what they lead to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from dbqueue.errors import SetupError
from dbqueue.settings import Settings, load_settings, read_flags
from dbqueue.store.database import DEFAULT_SCHEMA, check_schema
from dbqueue.urls import conninfo

if TYPE_CHECKING:
    from dbqueue.app import App

F = TypeVar("F", bound=Callable[..., Any])


def shared_options(function: F) -> F:
    """Adds --app, --config, --database-url and --schema. Take them as `**flags`, for `target`."""
    options = [
        click.option("--app", metavar="MODULE[:NAME]", help="Where the app is, like shop.jobs."),
        click.option(
            "--config",
            type=click.Path(path_type=Path),
            envvar="DBQUEUE_CONFIG",
            help="The settings file.  [default: dbqueue.toml, or pyproject.toml]",
        ),
        click.option("--database-url", metavar="URL", help="[default: the app's, or DATABASE_URL]"),
        click.option("--schema", metavar="NAME", help="[default: the app's, or dbqueue]"),
    ]
    for option in reversed(options):
        function = option(function)
    return function


@dataclass
class Target:
    """What a command works on. The app is imported only when something needs it."""

    settings: Settings

    @cached_property
    def app(self) -> "App | None":
        from dbqueue.loading import load_app  # brings SQLAlchemy, which the supervisor goes without

        return load_app(self.settings.app) if self.settings.app else None

    @cached_property
    def conninfo(self) -> str:
        flagged = "database_url" in self.settings.from_flags
        declared = self.app.database if not flagged and self.app else None
        return conninfo(self.settings.resolve_database(declared))

    @cached_property
    def schema(self) -> str:
        named = self.settings.schema or (self.app.schema if self.app else DEFAULT_SCHEMA)
        return check_schema(named)


def target(flags: Mapping[str, Any]) -> Target:
    """`flags` are the shared options, and any others that are named as settings are."""
    given = {key: value for key, value in flags.items() if key != "config"}
    try:
        read_flags(given)
    except SetupError as error:
        raise click.UsageError(str(error)) from None
    return Target(load_settings(given, flags.get("config")))
