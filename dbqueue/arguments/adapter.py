"""Makes pydantic's reader and writer for a hint. Only a hint that needs it imports pydantic."""

import collections.abc as abc
from dataclasses import is_dataclass
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import typing_extensions as extensions
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    WrapValidator,
)
from pydantic_core import PydanticSerializationUnexpectedValue

from dbqueue.arguments.hints import members
from dbqueue.arguments.identity import (
    Reference,
    find_model,
    imported_models,
    is_mapped,
    is_model,
    is_reference,
    refer_to,
)
from dbqueue.arguments.tags import tag, untag

_CONFIG = ConfigDict(
    arbitrary_types_allowed=True,
    ser_json_bytes="base64",
    val_json_bytes="base64",
    ser_json_inf_nan="strings",
)


def adapter_for(hint: Any) -> TypeAdapter[Any] | None:
    """An adapter for `tuple[hint]`, or None when pydantic cannot make sense of the hint.

    The tuple is there because a dataclass takes no config of its own, but inherits one.
    """
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(_generic(tuple, _rewrite(hint)), config=_CONFIG)
    except Exception:  # pydantic, typing and the user's own classes each raise their own kind.
        return None
    return adapter if adapter.pydantic_complete else None


def _read_untyped(stored: Any, info: "ValidationInfo[Any]") -> Any:
    # In Python mode the whole value has been untagged already.
    return untag(stored, info.context) if info.mode == "json" else stored


_UNTYPED = Annotated[Any, PlainValidator(_read_untyped), PlainSerializer(tag)]


def _rewrite(hint: Any, bare_keys: bool = True) -> Any:
    """The hint with our own rules put in for models and for what is untyped."""
    origin, args = get_origin(hint) or hint, get_args(hint)
    if hint is Any or hint is object or isinstance(hint, TypeVar):
        return _UNTYPED
    if hasattr(hint, "__value__") and not args:  # A `type` statement.
        return _rewrite(hint.__value__, bare_keys)
    if origin is Annotated:
        return _generic(Annotated, _rewrite(args[0], bare_keys), *args[1:])
    if len(choices := members(hint)) > 1:
        # A bare key says nothing of its model, so it serves only where there is no other choice.
        alone = len(choices) == 2 and type(None) in choices
        return _generic(Union, *(_rewrite(choice, alone) for choice in choices))
    if origin is Literal or not isinstance(origin, type):
        return hint
    if extensions.is_typeddict(hint):
        return _typed_dict(hint)
    if origin in (dict, abc.Mapping, abc.MutableMapping):
        key, value = args or (Any, Any)
        return _generic(dict, key if key is Any else _rewrite(key, False), _rewrite(value))
    if origin is tuple:
        items = args or ((Any, ...) if hint is tuple else ())
        return _generic(tuple, *map(_rewrite, items)) if items else hint
    if origin in (list, set, frozenset, abc.MutableSequence):
        return _generic(origin, _rewrite(args[0] if args else Any))
    if origin in (abc.Sequence, abc.Collection, abc.Iterable, abc.Set):
        item = _rewrite(args[0] if args else Any)
        ordered = [_generic(list, item), _generic(tuple, item, ...)]
        sets = [_generic(set, item), _generic(frozenset, item)]
        narrower: dict[type, list[Any]] = {abc.Sequence: ordered, abc.Set: sets}
        return _generic(Union, *narrower.get(origin, ordered + sets))
    if extensions.is_protocol(origin):
        return _UNTYPED
    return _model(origin, bare_keys) if _stands_for_models(origin) else hint


def _generic(origin: Any, *args: Any) -> Any:
    return origin[args]


def _typed_dict(hint: Any) -> Any:
    """pydantic refuses `typing.TypedDict` before Python 3.12, and sorts the keys of any."""

    def keep_order(stored: Any, validate: Any) -> Any:
        valid = validate(stored)
        return {key: valid[key] for key in stored if key in valid}

    fields = {
        name: _rewrite(field)
        if name in hint.__required_keys__
        else extensions.NotRequired[_rewrite(field)]
        for name, field in extensions.get_type_hints(hint).items()
    }
    make: Any = extensions.TypedDict
    return Annotated[make(hint.__name__, fields), WrapValidator(keep_order)]


def _stands_for_models(cls: type) -> bool:
    """Whether `cls` is mapped, or is the base or a mixin of classes that are."""
    if is_model(cls):
        return True
    if cls.__module__ == "builtins" or is_dataclass(cls) or issubclass(cls, BaseModel):
        return False
    return any(cls in model.__mro__ for model in imported_models())


def _model(model: type, bare_keys: bool) -> Any:
    def write(value: Any) -> dict[str, str]:
        if not (is_mapped(value) and isinstance(value, model)):
            raise PydanticSerializationUnexpectedValue("not this model")
        return refer_to(value)

    def read(stored: Any, info: "ValidationInfo[Any]") -> Reference:
        if isinstance(stored, Reference) and issubclass(stored.model, model):
            return stored
        if is_reference(stored):
            reference = Reference(find_model(stored["$model"], model), stored["key"])
        elif bare_keys and type(stored) in (int, str, list) and is_model(model):
            reference = Reference(model, stored)
        else:
            raise ValueError("not this model")
        info.context.append(reference)
        return reference

    return Annotated[Any, PlainValidator(read), PlainSerializer(write)]
