"""Finding the user's app from its name."""

import importlib
import os
import sys
from types import ModuleType

from dbqueue.app import App
from dbqueue.errors import SetupError

_EXAMPLE = "shop.jobs or shop.jobs:app"


def load_app(spec: str | None) -> App:
    """Imports "shop.jobs[:app]" and its jobs. An error in the user's code passes through."""
    if not spec:
        raise SetupError(
            "No app is named. Pass --app shop.jobs, set DBQUEUE_APP, "
            'or put app = "shop.jobs" under [tool.dbqueue] in pyproject.toml.'
        )
    path, _, attribute = (part.strip() for part in spec.partition(":"))
    # A shell completes the module's name as a file's.
    name = path.removeprefix("./").removesuffix(".py").removesuffix("/").replace("/", ".")
    if not all(name.split(".")):
        raise SetupError(f"{spec!r} does not name a module. Write it like {_EXAMPLE}.")
    app = _app_in(_imported(name), attribute)
    app.import_jobs()
    return app


def _imported(name: str) -> ModuleType:
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # the module exists, and something that it imports does not
        raise SetupError(
            f"There is no module {error.name!r} in {os.getcwd()} or among the installed packages. "
            f"Run from the project's folder, and name the app like {_EXAMPLE}."
        ) from None


def _app_in(module: ModuleType, attribute: str) -> App:
    named = getattr(module, attribute or "app", None)
    if isinstance(named, App):
        return named
    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if not attribute and len(set(map(id, apps.values()))) == 1:
        return next(iter(apps.values()))
    choices = " or ".join(f"{module.__name__}:{name}" for name in apps)
    fix = f"Use {choices}." if apps else "Add `app = dbqueue.App()` to it, or name another module."
    raise SetupError(f"{module.__name__} has no dbqueue.App named {attribute or 'app'!r}. {fix}")
