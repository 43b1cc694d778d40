"""Every kind of parameter travels, and a row that does not fit the function says why."""

from __future__ import annotations

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import TYPE_CHECKING

import pytest

from dbqueue.arguments import Codec
from dbqueue.errors import UnknownJob, WrongType, WrongValue

if TYPE_CHECKING:
    from fractions import Fraction

DAY = date(2030, 1, 31)


def bill(n: int, price: Decimal = Decimal(1), *, day: date | None = None) -> date: ...


def spread(a, b=2, /, c=3, *rest: date, d: int = 4, **more: Decimal):
    return a, b, c, rest, d, more


BILL, SPREAD = Codec(bill, "bill"), Codec(spread, "spread")


def test_the_stored_form_is_keyed_by_name_and_leaves_defaults_out():
    for _ in range(2):  # The second call has a known shape.
        assert BILL.pack((1,), {}) == BILL.pack((), {"n": 1}) == '{"n":1}'
        assert BILL.pack((1,), {"day": DAY}) == '{"n":1,"day":"2030-01-31"}'


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((1,), {}), ((1,), {"c": 5}), ((1, 2, 3, DAY, DAY), {"d": 0, "a": Decimal(1)})],
)
def test_every_kind_of_parameter_arrives(args, kwargs):
    got_args, got_kwargs = SPREAD.split(SPREAD.unpack(SPREAD.pack(args, kwargs)))
    assert spread(*got_args, **got_kwargs) == spread(*args, **kwargs)
    assert BILL.by_keyword
    assert not SPREAD.by_keyword


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [((), {}, "'n'"), ((1,), {"n": 1}, "'n'"), ((1,), {"prize": 1}, "Did you mean 'price'")],
)
def test_a_wrong_call_is_refused(args, kwargs, message):
    with pytest.raises(WrongType, match=message):
        BILL.pack(args, kwargs)


def test_an_unresolvable_hint_leaves_only_its_own_parameter_untyped():
    def job(share: Fraction, n: int): ...

    codec = Codec(job, "job")
    assert codec.unpack(codec.pack((DAY, 1), {})) == {"share": DAY, "n": 1}
    with pytest.raises(WrongType, match="'n' must be int"):
        codec.pack((DAY, "1"), {})


def test_a_row_can_be_written_by_hand():
    for price in ('"12345678901234567890.50"', "12345678901234567890.50"):
        values = BILL.unpack(f'{{"n": 1, "price": {price}, "day": "2030-01-31"}}')
        assert values == {"n": 1, "price": Decimal("12345678901234567890.50"), "day": DAY}
    assert SPREAD.unpack('{"a": 1, "tip": "2"}') == {"a": 1, "more": {"tip": Decimal(2)}}


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('{"n": 1, "new": 2}', UnknownJob),
        ('{"new": 2}', UnknownJob),
        ("{}", WrongType),
        ('{"n": "many"}', WrongType),
        ('{"n": 1.5}', WrongType),
        ('{"n": {"$date": 1}}', WrongType),
        ("[1]", WrongType),
        ('{"n": "\\ud800"}', WrongValue),
        pytest.param('{"n":' + "[" * 5000 + "]" * 5000 + "}", WrongValue, id="deep"),
    ],
)
def test_a_row_that_does_not_fit_is_refused(text, error):
    with pytest.raises(error, match="bill"):
        BILL.unpack(text)


def test_a_result_follows_the_return_hint():
    assert BILL.unpack_result(BILL.pack_result(DAY)) == DAY
    assert SPREAD.unpack_result(SPREAD.pack_result((DAY,))) == (DAY,)
    with pytest.raises(WrongType, match="bill: the result"):
        BILL.pack_result("today")


def fingerprint(*args, **kwargs):
    return SPREAD.fingerprint(SPREAD.bind(args, kwargs))


def test_calls_that_mean_the_same_share_a_fingerprint():
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    assert fingerprint(1) == fingerprint(1, 2, 3) == fingerprint(1.0, c=3)
    assert fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1})
    assert fingerprint({0, 8}) == fingerprint({8, 0})
    assert fingerprint(Decimal("1.50")) == fingerprint(Decimal("1.5"))
    assert fingerprint(noon) == fingerprint(noon.astimezone(timezone(timedelta(hours=2))))


def test_calls_that_differ_do_not():
    values = [1, "1", True, None, [1], [1, 2], [2, 1], ["1,2"], DAY, str(DAY), b"1", {1}, {1: 1}]
    values += [Decimal(10**40), Decimal(10**40 + 1)]
    assert len({fingerprint(value) for value in values}) == len(values)


def test_scalar_arguments_do_not_import_pydantic():
    program = (
        "import sys; from dbqueue.arguments import Codec\n"
        "def f(i: int, s): ...\n"
        "codec = Codec(f, 'f'); codec.unpack(codec.pack((1, 'a'), {}))\n"
        "assert 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
