"""Arguments as JSON: they arrive equal and of the same type, or they are refused."""

from dbqueue.arguments.codec import Codec
from dbqueue.arguments.fingerprint import canonical
from dbqueue.arguments.identity import is_mapped
from dbqueue.arguments.keys import about, has_key
from dbqueue.arguments.models import Unloaded, WithModels
from dbqueue.arguments.shape import MAX_DEPTH
from dbqueue.arguments.values import pack_untyped, pack_value, unpack_value

__all__ = [
    "MAX_DEPTH",
    "Codec",
    "Unloaded",
    "WithModels",
    "about",
    "canonical",
    "has_key",
    "is_mapped",
    "pack_untyped",
    "pack_value",
    "unpack_value",
]
