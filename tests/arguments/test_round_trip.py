"""Arguments arrive equal and of the same type, or are refused."""

import enum
import itertools
import json
import math
import traceback
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, NotRequired, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from dbqueue.arguments import MAX_DEPTH, Codec, pack_untyped, pack_value, unpack_value
from dbqueue.errors import WrongType, WrongValue


class Colour(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 1


@dataclass
class Parcel:
    data: bytes
    day: date
    weights: list[float] = field(default_factory=list)


class Address(BaseModel):
    post_code: str = Field(alias="postCode")


class LongAddress(Address):
    floor: int


class Login(BaseModel):
    password: SecretStr


class Point(NamedTuple):
    x: int
    y: date


class Options(TypedDict):
    day: date
    size: NotRequired[int]


def codec_for(hint):
    def job(value): ...

    job.__annotations__ = {"value": hint}
    return Codec(job, "shop.job")


def travel(codec, value):
    text = codec.pack((value,), {})
    json.loads(text, parse_constant=pytest.fail)  # Postgres takes no NaN.
    return codec.unpack(text)["value"]


DAY = date(2030, 1, 31)
ARRIVE = [
    (int, 2**70),
    (int, -(2**63) - 1),
    (int | float, 2**64),
    (Any, 10**30),
    (float, 1e22),
    (float, math.nan),
    (list[float], [math.inf, -math.inf, -0.0]),
    (str | float, math.inf),
    (str, "nul \x00 and \U0001f600"),
    (bytes, b"\xff\x00"),
    (Decimal, Decimal("1.50")),
    (str | Decimal, Decimal("1.50")),
    (str | Decimal, "1.50"),
    (date | datetime, datetime(2030, 1, 31)),
    (datetime | date, DAY),
    (timedelta, timedelta(days=-400, microseconds=1)),
    (time, time(1, 2, 3, 4)),
    (UUID, UUID(int=5)),
    (Path, Path("a/b")),
    (Colour, Colour.RED),
    (Level, Level.HIGH),
    (Literal["a", 1], 1),
    (NewType("Id", int), 3),
    (set[int], {1, 2}),
    (tuple[int, ...], (1, 2)),
    (tuple, (1, DAY)),
    (Sequence[int], (1, 2)),
    (Iterable[date], [DAY]),
    (Mapping[str, int], {"b": 1, "a": 2}),
    (dict[int, int], {1: 2}),
    (dict, {1: 2, "1": DAY}),
    (dict[str, Any], {"z": DAY, "a": (1, {2})}),
    (dict[str, Any], {"$date": "tomorrow"}),
    (Any, {"$model": "os.system", "key": 1}),
    (Any, [DAY, Decimal("1.0"), UUID(int=1), b"\xff", (1,), {1}, {1: 2}, math.inf]),
    (Parcel, Parcel(b"\xff", DAY, [math.inf])),
    (Address, Address(postCode="N1")),
    (Point, Point(1, DAY)),
    (Options, {"size": 1, "day": DAY}),
    (Annotated[int, Field(gt=0)], 1),
]


@pytest.mark.parametrize(("hint", "value"), ARRIVE)
def test_a_value_arrives_as_it_was(hint, value):
    assert repr(travel(codec_for(hint), value)) == repr(value)
    assert repr(unpack_value(pack_value(value, hint), hint)) == repr(value)


REFUSED = [
    (int, "hunter2"),
    (int, "1"),
    (int, True),
    (int, 1.0),
    (int, None),
    (int, Level.HIGH),
    (int, 10**5000),
    (float, 2**53 + 1),
    (str, "hunter2\ud800"),
    (Any, {"hunter2\ud800": 1}),
    (date, datetime(2030, 1, 31)),
    (date, "2030-01-31"),
    (UUID, "hunter2"),
    (Colour, "red"),
    (list[int], (1, 2)),
    (list[int], [1, "hunter2"]),
    (dict[str, int], {1: 2}),
    (dict[str, int], OrderedDict(a=1)),
    (Iterable[int], itertools.count()),
    (SecretStr, SecretStr("hunter2")),
    (Login, Login(password="hunter2")),
    (Address, LongAddress(postCode="hunter2", floor=1)),
    (Address, {"postCode": "hunter2"}),
    (Options, {"day": DAY, "other": "hunter2"}),
    (Annotated[int, Field(gt=0)], 0),
    (Any, Colour.RED),
    (Any, object()),
]


@pytest.mark.parametrize(("hint", "value"), REFUSED, ids=range(len(REFUSED)))
def test_a_refusal_names_the_parameter_and_never_shows_the_value(hint, value):
    with pytest.raises((WrongType, WrongValue), match=r"shop\.job: the argument 'value'") as error:
        codec_for(hint).pack((value,), {})
    assert "hunter2" not in "".join(traceback.format_exception(error.value))


def test_refusals_give_the_cause():
    with pytest.raises(WrongType, match=r"Parcel.*add a type hint"):
        travel(codec_for(Any), [Parcel(b"", DAY)])
    with pytest.raises(WrongValue, match="surrogate"):
        travel(codec_for(list[str]), ["\ud800"])
    with pytest.raises(WrongValue, match="4,300 digits"):
        travel(codec_for(int), 10**5000)


def test_an_int_passes_for_a_float():
    assert repr(travel(codec_for(float), 2)) == "2.0"


@pytest.mark.parametrize("hint", [datetime, Any])
@pytest.mark.parametrize(
    "moment",
    [
        datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        datetime(1850, 1, 1, tzinfo=ZoneInfo("Europe/Berlin")),
    ],
)
def test_an_aware_datetime_arrives_as_the_same_instant(hint, moment):
    assert travel(codec_for(hint), moment).astimezone(UTC) == moment.astimezone(UTC)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}])
def test_nesting_is_limited(wrap):
    value = DAY
    for _ in range(MAX_DEPTH):
        value = wrap(value)
    assert travel(codec_for(Any), value) == value
    with pytest.raises(WrongValue, match="64 levels"):
        travel(codec_for(Any), wrap(value))


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop += [loop, loop]
    with pytest.raises(WrongValue, match="contains itself"):
        travel(codec_for(list), loop)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (date, DAY),
        (Decimal, Decimal("1.50")),
        (bytes, b"\xff"),
        (set[UUID], {UUID(int=1)}),
        (dict[int, Colour], {1: Colour.RED}),
        (Parcel, Parcel(b"\xff", DAY)),
        (Address, Address(postCode="N1")),
        (float, math.inf),
        (Any, {"$date": "tomorrow"}),
    ],
)
def test_a_call_made_without_the_job_is_read_by_its_hints(hint, value):
    text = pack_untyped({"value": value}, "shop.job")
    assert repr(codec_for(hint).unpack(text)["value"]) == repr(value)


@pytest.mark.parametrize("value", [object(), "\ud800", Login(password="x"), itertools.count()])
def test_a_call_made_without_the_job_refuses_what_has_no_stored_form(value):
    with pytest.raises((WrongType, WrongValue), match="'value'"):
        pack_untyped({"value": value}, "shop.job")


def test_a_job_that_gains_a_hint_reads_what_was_enqueued_without_it():
    assert codec_for(list[date]).unpack(codec_for(Any).pack(([DAY],), {})) == {"value": [DAY]}


HASHABLE = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(max_size=5),
    st.sampled_from(["1", "2030-01-31", "NaN", "$date", "$dict", "$model", "key"]),
    st.binary(max_size=5),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, UTC, timezone(timedelta(hours=-7))])),
    st.timedeltas(),
    st.uuids(),
)
VALUES = st.recursive(
    HASHABLE | st.sets(HASHABLE, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(HASHABLE, inner, max_size=2)
    ),
    max_leaves=6,
)
CODECS = [codec_for(hint) for hint in dict.fromkeys(hint for hint, _ in ARRIVE)]


def assert_alike(sent, got):
    assert sent == got
    assert type(sent) is type(got) or (type(sent), type(got)) == (int, float)
    if isinstance(sent, dict):
        assert_alike(list(sent.items()), list(got.items()))
    elif isinstance(sent, list | tuple):
        for pair in zip(sent, got, strict=True):
            assert_alike(*pair)
    elif isinstance(sent, set):
        for member in sent:
            assert_alike(member, next(other for other in got if other == member))


@settings(
    derandomize=True, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck)
)
@given(VALUES)
def test_any_value_under_any_hint_arrives_alike_or_is_refused(value):
    assert_alike(value, travel(codec_for(Any), value))
    for codec in CODECS:
        try:
            text = codec.pack((value,), {})
        except (WrongType, WrongValue):
            continue
        assert_alike(value, codec.unpack(text)["value"])
