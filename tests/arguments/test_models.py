"""A mapped instance travels as its identity, and is loaded afresh."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any
from uuid import UUID, uuid4

import pytest
from sqlalchemy import ForeignKey, String, TypeDecorator, event
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from dbqueue.arguments import Codec, Unloaded, about, has_key, pack_untyped, pack_value
from dbqueue.errors import RowGone, UnknownJob, WrongType


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column()
    __mapper_args__ = {"polymorphic_on": kind, "polymorphic_identity": "plain"}  # noqa: RUF012

    def ship(self, express: bool = False): ...


class Gift(Order):
    __tablename__ = "gifts"
    id: Mapped[int] = mapped_column(ForeignKey("orders.id"), primary_key=True)
    __mapper_args__ = {"polymorphic_identity": "gift"}  # noqa: RUF012


class Visit(Base):
    __tablename__ = "visits"
    guest: Mapped[UUID] = mapped_column("guest_id", primary_key=True, default=uuid4)
    day: Mapped[date] = mapped_column(primary_key=True, default=date(2030, 1, 31))


class TextUuid(TypeDecorator):
    impl = String
    cache_ok = True

    def process_bind_param(self, value, dialect):
        return value.hex

    def process_result_value(self, value, dialect):
        return UUID(value)


class Token(Base):
    __tablename__ = "tokens"
    id = mapped_column(TextUuid, primary_key=True, default=uuid4)


@dataclass
class Box:
    content: Any


@pytest.fixture
def session(engine):
    Base.metadata.create_all(engine)
    with Session(engine) as session:
        yield session


@pytest.fixture
def statements(engine):
    seen = []
    event.listen(engine, "before_cursor_execute", lambda *call: seen.append(call[2]))
    return seen


def codec_for(hint):
    def job(value): ...

    job.__annotations__ = {"value": hint}
    return Codec(job, "shop.job")


def test_unflushed_models_arrive_under_every_hint(session):
    order, gift, visits, token = Order(), Gift(), [Visit(), Visit()], Token()
    cases = [
        (Order, order),
        (Order, gift),
        (Order | None, order),
        (Visit | Order, order),
        (Base, token),
        (list[Order | int], [gift, 5, order, gift]),
        (Sequence[Visit], tuple(visits)),
        (set[Order], {order, gift}),
        (tuple[Order, date], (order, date(2030, 1, 1))),
        (dict[str, Visit], {"first": visits[0]}),
        (dict[Order, int], {order: 1}),
        (Any, {"all": [order, (token,)]}),
        ("NotImported", gift),
    ]
    packed = [codec_for(hint).pack((value,), {}) for hint, value in cases]
    assert not has_key(order)
    session.add_all(instance for call in packed for instance in call.instances)
    session.flush()
    for (hint, value), call in zip(cases, packed, strict=True):
        values = codec_for(hint).unpack(call.render()[0])
        assert isinstance(values, Unloaded)
        assert values.load(session) == {"value": value}


def test_a_list_is_loaded_in_order_with_one_query(session, statements):
    orders = [Order(id=n) for n in (3, 1, 2)]
    session.add_all(orders)
    session.commit()
    session.close()
    statements.clear()
    codec = codec_for(list[Order])
    text, rows = codec.pack((orders,), {}).render()  # Expired and detached.
    assert rows == ["orders:3", "orders:1", "orders:2"]
    assert [order.id for order in codec.unpack(text).load(session)["value"]] == [3, 1, 2]
    assert len(statements) == 1


def test_a_key_is_read_inside_a_flush(session):
    seen = []
    event.listen(session, "after_flush", lambda *_: seen.extend(map(about, session.new)))
    session.add(Gift())
    session.flush()
    assert seen == ["orders:1"]


def test_a_row_written_by_hand_may_give_a_bare_key(session):
    session.add_all([gift := Gift(id=5), visit := Visit(guest=UUID(int=1))])
    session.flush()
    assert codec_for(Order).unpack('{"value": 5}').load(session) == {"value": gift}
    text = f'{{"value": ["{UUID(int=1)}", "2030-01-31"]}}'
    assert codec_for(Visit | None).unpack(text).load(session) == {"value": visit}
    assert Codec(Order.ship, "ship").unpack('{"self": 5}').load(session) == {"self": gift}
    text, _ = pack_untyped({"value": [gift]}, "shop.job").render()
    assert codec_for(list[Order]).unpack(text).load(session) == {"value": [gift]}


def test_a_row_that_is_gone_is_named(session):
    session.add(Order(id=1))
    with pytest.raises(RowGone, match="Order 2"):
        codec_for(list[Order]).unpack('{"value": [1, 2]}').load(session)


def test_a_row_can_name_only_an_imported_model_that_fits():
    for hint in (Order, Any):
        with pytest.raises(UnknownJob, match=r"os\.system"):
            codec_for(hint).unpack('{"value": {"$model": "os.system", "key": 1}}')
    text, _ = pack_untyped({"self": Token(id=uuid4())}, "ship").render()
    with pytest.raises(WrongType, match="'self' must be Order"):
        Codec(Order.ship, "ship").unpack(text)


@pytest.mark.parametrize(
    ("hint", "value"),
    [(Order, 5), (Order, None), (Gift, Order()), (int, Order()), (Box, Box(Order()))],
)
def test_a_model_in_the_wrong_place_is_refused(hint, value):
    with pytest.raises(WrongType, match="'value'"):
        codec_for(hint).pack((value,), {})


def test_only_an_argument_can_be_a_model():
    with pytest.raises(WrongType, match="result holds the mapped instance Order"):
        codec_for(Any).pack_result([Order(id=1)])
    with pytest.raises(WrongType, match="mapped instance"):
        pack_value(Order(id=1))


def test_a_fingerprint_goes_by_the_row():
    codec = codec_for(Order)
    prints = [codec.fingerprint({"value": o}) for o in (Order(id=1), Gift(id=1), Order(id=2))]
    assert prints[0] == prints[1] != prints[2]
    assert codec.fingerprint(codec.unpack('{"value": 1}')) == prints[0]
