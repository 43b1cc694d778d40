"""`dbqueue demo`."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from tempfile import TemporaryDirectory

import click
from sqlalchemy import Engine, create_engine, make_url

from dbqueue import App, migrate
from dbqueue.cli.tour import scenes, shop
from dbqueue.testing.postgres import embedded_postgres


@click.command("demo")
@click.option("--web", is_flag=True, help="Then show the dashboard with live traffic.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="For --web.  [default: a free one]"
)
def command(web: bool, port: int) -> None:
    """Show dbqueue at work on a temporary Postgres. No other database is touched."""
    if web:
        from dbqueue.web.server import serving  # first, in case its extra is missing

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    scenes.heading("A temporary Postgres")
    with _stage() as engine:
        receipt = scenes.transactions(engine)
        scenes.retry(engine, receipt)
        scenes.burst(engine)
        if web:
            with serving(App(engine), port=port) as link, _ctrl_c() as pressed:
                scenes.heading("The dashboard, with live traffic. Ctrl-C ends the demo.")
                scenes.say(link, fg="green", bold=True)
                scenes.traffic(engine, until=pressed)
    scenes.heading("Done. The temporary Postgres is removed.")
    scenes.say(f"The jobs are in {shop.__file__}")
    if not web:
        scenes.say("`dbqueue demo --web` adds the dashboard. It needs the `web` extra.")


@contextmanager
def _ctrl_c() -> Iterator[Callable[[], bool]]:
    """Whether it was pressed. A KeyboardInterrupt is lost if it lands in a finalizer."""
    heard: list[int] = []
    with ExitStack() as stack:
        for stop in (signal.SIGINT, signal.SIGTERM):
            before = signal.signal(stop, lambda number, _: heard.append(number))
            stack.callback(signal.signal, stop, before)
        yield lambda: bool(heard)


@contextmanager
def _stage() -> Iterator[Engine]:
    """A migrated database, where no settings file and no variable of the user's can be found."""
    with ExitStack() as stack:
        stack.enter_context(chdir(stack.enter_context(TemporaryDirectory(prefix="dbqueue-"))))
        for name in [name for name in os.environ if name.upper().startswith(("DBQUEUE_", "PG"))]:
            del os.environ[name]
        url = os.environ["DATABASE_URL"] = stack.enter_context(embedded_postgres())
        migrate.apply(url)
        engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"))
        stack.callback(engine.dispose)
        shop.Base.metadata.create_all(engine)
        scenes.say("Started on a private socket, and migrated.")
        yield engine
