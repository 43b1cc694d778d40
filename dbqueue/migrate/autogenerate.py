"""An Alembic plugin that keeps the host's `--autogenerate` from dropping dbqueue's tables.

Alembic imports this while it is itself being imported, so Alembic's names are imported late.
"""

from typing import TYPE_CHECKING, Any

from dbqueue.migrate.scripts import table_names
from dbqueue.store.version import installed_tables

if TYPE_CHECKING:
    from alembic.autogenerate.api import AutogenContext
    from alembic.operations.ops import UpgradeOps
    from alembic.runtime.plugins import Plugin
    from alembic.util import PriorityDispatchResult


def setup(plugin: "Plugin") -> None:
    from alembic.util import DispatchPriority

    plugin.add_autogenerate_comparator(
        hide_our_tables, "autogenerate", qualifier="postgresql", priority=DispatchPriority.FIRST
    )


def hide_our_tables(context: "AutogenContext", _: "UpgradeOps") -> "PriorityDispatchResult":
    from alembic.util import PriorityDispatchResult

    assert context.connection is not None
    ours = installed_tables(context.connection, table_names())

    def include(table: Any, name: str | None, kind: str, *_: object) -> bool:
        return kind != "table" or (table.schema, name) not in ours

    # Alembic has no public way for a plugin to add to the host's `include_object`.
    context._object_filters.append(include)
    return PriorityDispatchResult.CONTINUE
