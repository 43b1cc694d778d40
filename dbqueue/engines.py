"""What an Engine knows beyond its URL. SQLAlchemy has no public way to ask."""

import inspect
from typing import Any

from dbqueue.errors import SetupError


def connect_args(engine: Any) -> dict[str, Any]:
    """What `create_engine(connect_args=...)` added to the URL, in the driver's own terms."""
    engine = getattr(engine, "sync_engine", engine)
    creator = engine.pool._creator
    if getattr(creator, "__module__", None) != "sqlalchemy.engine.create":
        raise uncopyable("a creator or a pool of its own")
    if engine.dialect.dispatch.do_connect:
        raise uncopyable("a do_connect listener")
    given = inspect.getclosurevars(creator).nonlocals.get("cparams")
    if given is None:  # an async engine's creator is wrapped
        raise uncopyable("a creator")
    _, from_url = engine.dialect.create_connect_args(engine.url)
    return {key: value for key, value in given.items() if from_url.get(key) != value}


def uncopyable(what: str) -> SetupError:
    return SetupError(
        f"The Engine connects through {what}, which dbqueue's own connections cannot use. "
        "Give them a URL, and the jobs the Engine: App(url, sessionmaker=sessionmaker(engine))."
    )
