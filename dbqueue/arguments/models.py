"""Arguments that hold mapped instances: on their way out, and on their way in."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sqlalchemy import select, tuple_

from dbqueue.arguments.identity import KEY_MARK, Reference
from dbqueue.arguments.keys import Key, about, mapper_of, read_key, write_key
from dbqueue.errors import RowGone

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_MARKS = re.compile(rf'"({KEY_MARK}\d+)"')
_PARAMETERS_A_QUERY = 30_000  # asyncpg takes 32,767.


class WithModels:
    """Valid arguments that lack only the keys of their `instances`."""

    def __init__(self, text: str, instances: dict[str, object]) -> None:
        self._text = text
        self._by_mark = instances
        self.instances = list(instances.values())

    def render(self) -> tuple[str, list[str]]:
        """The JSON, and the rows that it is about. Every instance must have its key by now."""
        text = _MARKS.sub(lambda mark: write_key(self._by_mark[mark[1]]), self._text)
        return text, list(dict.fromkeys(map(about, self.instances)))


class Unloaded(dict[str, Any]):
    """Arguments with a `Reference` in the place of each model."""

    def load(self, session: "Session") -> dict[str, Any]:
        """The arguments with their models, at one query for each class."""
        wanted: defaultdict[type, dict[Reference, Key]] = defaultdict(dict)

        def note(reference: Reference) -> Reference:
            wanted[reference.model][reference] = read_key(reference)
            return reference

        _replace(dict(self), note)
        loaded: dict[Reference, object] = {}
        for model, keys in wanted.items():
            rows = _fetch_many(session, model, list(set(keys.values()))) if len(keys) > 1 else {}
            for reference, key in keys.items():
                loaded[reference] = rows[key] if key in rows else _fetch(session, model, key)
        values: dict[str, Any] = _replace(dict(self), loaded.__getitem__)
        return values


def _fetch(session: "Session", model: type, key: Key) -> object:
    instance: object = session.get(model, key)
    if instance is None:
        raise RowGone(f"{model.__name__} {', '.join(map(str, key))} no longer exists.")
    return instance


def _fetch_many(session: "Session", model: type, keys: list[Key]) -> dict[Key, object]:
    mapper = mapper_of(model)
    columns = [getattr(model, mapper.get_property_by_column(c).key) for c in mapper.primary_key]
    # Postgres nests a list of composite keys, and runs out of stack on a long one.
    size = _PARAMETERS_A_QUERY if len(columns) == 1 else 1000
    rows: dict[Key, object] = {}
    for start in range(0, len(keys), size):
        chunk = keys[start : start + size]
        if len(columns) == 1:
            among = columns[0].in_([key for (key,) in chunk])
        else:
            among = tuple_(*columns).in_(chunk)
        instance: object
        for instance in session.scalars(select(model).where(among)).unique():
            rows[tuple(mapper.primary_key_from_instance(instance))] = instance
    return rows


def _replace(value: Any, by: Callable[[Reference], object]) -> Any:
    kind = type(value)
    if kind is Reference:
        return by(value)
    if kind is dict:
        return {_replace(key, by): _replace(item, by) for key, item in value.items()}
    if kind in (list, tuple, set, frozenset):
        return kind(_replace(item, by) for item in value)
    return value
