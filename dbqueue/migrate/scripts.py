"""Puts the files in migrations/sql together into statements.

Each statement is one DO block that checks the version table itself, so it is the same whether
it is run or printed, and safe to run twice.
"""

import re
from pathlib import Path

from psycopg.sql import Identifier, Literal

from dbqueue.errors import WrongValue
from dbqueue.store.database import check_schema, qualify
from dbqueue.store.version import REVISIONS, version_table

_PACKAGE = Path(__file__).parent.parent
# A wheel has the folder inside the package, and a checkout has it beside the package.
FOLDER = (_PACKAGE if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent) / "migrations"


def upgrade_to(revision: str, schema: str) -> list[str]:
    """Applies whatever is missing, up to and including `revision`."""
    return [prepare(schema)] + [
        _filled("upgrade", schema, revision=_literal(each), step=step_up(each, schema))
        for each in REVISIONS[: _position(revision) + 1]
    ]


def downgrade_from(revision: str, schema: str) -> list[str]:
    """Undoes `revision` and those after it."""
    first = _position(revision)
    steps = [
        _filled(
            "downgrade",
            schema,
            revision=_literal(each),
            previous=_literal(previous),
            step=step_down(each, schema),
        )
        for previous, each in list(zip((None, *REVISIONS), REVISIONS, strict=False))[first:]
    ]
    cleanup = [_filled("remove", schema)] if first == 0 else []
    return [prepare(schema), *reversed(steps), *cleanup]


def prepare(schema: str) -> str:
    """Waits for other migrators, then makes sure of the schema and its version table."""
    return _filled("prepare", schema)


def step_up(revision: str, schema: str) -> str:
    return _step(sorted((FOLDER / "sql" / revision).glob("*.sql")), schema)


def step_down(revision: str, schema: str) -> str:
    return _step([FOLDER / "sql" / f"{revision}_down.sql"], schema)


def table_names() -> set[str]:
    """Every table that a revision creates."""
    texts = (file.read_text(encoding="utf-8") for file in FOLDER.glob("sql/[0-9]*/*.sql"))
    return {name for text in texts for name in re.findall(r"CREATE .*TABLE dbqueue\.(\w+)", text)}


def _step(files: list[Path], schema: str) -> str:
    change = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return _filled("step", schema, change=qualify(change, schema))


def _filled(template: str, schema: str, **parts: str) -> str:
    text = (FOLDER / "sql" / "blocks" / f"{template}.sql").read_text(encoding="utf-8")
    return text.strip().format(
        schema=Identifier(check_schema(schema)).as_string(),
        schema_name=_literal(schema),
        versions=Identifier(schema, version_table(schema)).as_string(),
        versions_name=_literal(version_table(schema)),
        **parts,
    )


def _literal(value: str | None) -> str:
    return Literal(value).as_string()


def _position(revision: str) -> int:
    if revision not in REVISIONS:
        known = ", ".join(map(repr, REVISIONS))
        raise WrongValue(f"dbqueue has no revision {revision!r}. This release has {known}.")
    return REVISIONS.index(revision)
