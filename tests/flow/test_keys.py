import enum
import uuid
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dbqueue
from dbqueue import Concurrency, Rate, Unique

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Plan(enum.Enum):
    FREE = "free"


def key_of(key, **values):
    @dbqueue.App().job(name="f", concurrency=Concurrency(1, key=key))
    def f(a, b=2): ...

    return f.declaration.limit_keys["concurrency_key"](values)


@pytest.mark.parametrize(
    "key",
    ["{b}", "{b.real}", lambda b: b, lambda x, y: y, lambda **all: all["b"], lambda *all: all[1]],
)
def test_a_key_is_a_format_or_a_function_and_sees_defaults(key):
    assert key_of(key, a=1) == "concurrency:f:2"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (1, 1.0),
        (Decimal("1.50"), Decimal("1.5")),
        (NOON, NOON.astimezone(timezone(timedelta(hours=2)))),
        ({"x": 1, "y": 2}, {"y": 2, "x": 1}),
        (uuid.UUID(int=1), str(uuid.UUID(int=1))),
        (Plan.FREE, "free"),
    ],
)
def test_equal_values_share_a_key(one, other):
    assert key_of("{a}", a=one) == key_of("{a}", a=other)


PAIRS = st.tuples(*[st.text(",\\a\0", max_size=3)] * 2)


@given(PAIRS, PAIRS)
def test_the_parts_of_a_key_never_run_together(one, other):
    keys = [key_of(lambda a, b: (a, b), a=a, b=b) for a, b in (one, other)]
    assert (keys[0] == keys[1]) == (one == other)


def test_any_text_makes_a_key_that_postgres_takes(app, engine):
    @app.job(unique=Unique(key="{to}"), concurrency=Concurrency(1, key="{to}"))
    def send(to: str) -> None: ...

    long = "".join(uuid.UUID(int=n**20).hex for n in range(80)) * 9
    texts = [long + "a", long + "b", "\0", "'; --", "%s :x dbqueue.jobs", ""]
    refs = app.enqueue_all(engine, map(send.call, texts * 2))
    assert [ref.duplicate for ref in refs] == [False] * 6 + [True] * 6


def test_a_key_that_cannot_be_made_is_refused_before_any_sql(app, engine):
    @app.job(rate=Rate(1, 1, key="{to.domain}"))
    def send(to: str) -> None: ...

    with engine.connect() as caller:
        with pytest.raises(ValueError, match="its key cannot be made"):
            send.enqueue(caller, "x")
        assert not caller.in_transaction()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: key_of("a"), "Write '{a}'"),
        (lambda: key_of("{c}"), "no parameter"),
        (lambda: key_of("{}"), "no parameter"),
        (lambda: key_of("{a"), "no format string"),
        (lambda: key_of(7), "format string"),
        (lambda: Concurrency(0), "from 1"),
        (lambda: Concurrency(True), "from 1"),
        (lambda: Rate(1.5, 1), "whole number"),
        (lambda: Rate(1, 0), "longer than 0"),
        (lambda: Unique(max_wait=5), "needs a debounce"),
        (lambda: Unique(debounce=-1), "debounce"),
    ],
)
def test_a_wrong_rule_is_refused_when_it_is_declared(make, message):
    with pytest.raises(dbqueue.Error, match=message):
        make()


def test_a_group_has_one_limit():
    app = dbqueue.App()
    app.job(name="a", rate=Rate(1, 1, group="api"))(lambda: None)
    with pytest.raises(ValueError, match="must share one limit"):
        app.job(name="b", rate=Rate(1, 2, group="api"))(lambda: None)
