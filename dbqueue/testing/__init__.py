"""For testing code that enqueues jobs, and the jobs themselves, with no worker."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbqueue.testing.inline import adrain, aenqueued, drain, enqueued
else:

    def __getattr__(name: str) -> Any:
        # pytest loads the plugin beside this in every project that has dbqueue installed.
        if name not in __all__:
            raise AttributeError(f"module 'dbqueue.testing' has no attribute {name!r}")
        return getattr(import_module("dbqueue.testing.inline"), name)


__all__ = ["adrain", "aenqueued", "drain", "enqueued"]
