"""Models as arguments, from the caller's session to the job's."""

import asyncio
import uuid

import pytest
from sqlalchemy import create_engine, event
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import dbqueue
from tests.shop import Account, Base, Note, Savings, Seat


@pytest.fixture
def credit(app):
    @app.job(name="credit")
    def credit(account: Account) -> None:
        account.balance += 1

    return credit


def test_unflushed_models_of_every_kind_are_loaded_afresh(app, session, sql, work):
    seen = []

    @app.job
    def look(accounts: list[Account], seat: Seat):
        seen.extend([[(type(a), a.balance) for a in accounts], (seat.show, seat.number)])

    accounts, seat = [Savings(), Account()], Seat(number=7)
    session.add_all([*accounts, seat])
    look.enqueue(session, accounts, seat)
    session.commit()
    sql("UPDATE accounts SET balance = 5")
    work(app)
    assert seen == [[(Savings, 5), (Account, 5)], (seat.show, 7)]
    assert isinstance(seat.show, uuid.UUID)
    assert app.jobs(session, about=seat).count() == 1


def test_a_row_that_might_never_commit_is_refused(credit, session, engine):
    account = Account()
    with pytest.raises(ValueError, match="no session"):
        credit.enqueue(session, account)
    session.add(account)
    for prepare in (lambda: None, session.flush, session.begin_nested):
        prepare()
        with pytest.raises(ValueError, match="another transaction"):
            credit.enqueue(engine, account)
    credit.enqueue(session.connection(), account)
    session.commit()
    credit.enqueue(engine, account)
    session.close()
    credit.enqueue(engine, account)  # detached


def test_in_autocommit_the_row_is_there_before_its_job(app, session, engine, sql):
    with Session(engine.execution_options(isolation_level="AUTOCOMMIT")) as eager:
        eager.add(note := Note(text="has its key"))
        app.job(lambda note: None).enqueue(eager, note)
        assert sql("SELECT (SELECT count(*) FROM notes), count(*) FROM dbqueue.jobs") == [(1, 1)]


def test_a_session_with_several_binds_enqueues_beside_the_model(app, credit, session, engine):
    with Session(binds={Base: engine, Note: create_engine("sqlite://")}) as several:
        several.add(account := Account())
        ref = credit.enqueue(several, account)
        several.commit()
    assert app.get(engine, ref).state == "ready"


def test_orm_events_can_enqueue(app, credit, session, sql, work):
    def after_insert(mapper, connection, account):
        credit.enqueue(connection, account)

    event.listen(session, "after_flush", lambda s, _: [credit.enqueue(s, a) for a in s.new])
    event.listen(Account, "after_insert", after_insert)
    try:
        session.add(Account())
        session.flush()
        session.rollback()
        session.add(Account())
        session.commit()
    finally:
        event.remove(Account, "after_insert", after_insert)
    work(app, threads=1)
    assert sql("SELECT balance FROM accounts") == [(2,)]


def test_an_event_before_the_key_exists_names_a_later_one(credit, session):
    event.listen(session, "before_flush", lambda s, *_: [credit.enqueue(s, a) for a in s.new])
    session.add(Account())
    with pytest.raises(ValueError, match="after_insert"):
        session.flush()


def test_a_row_that_is_gone_discards_the_job(app, credit, session, work):
    told = []
    credit.on_discard(lambda job, error: told.append(error))
    session.add(account := Account())
    ref = credit.enqueue(session, account)
    session.delete(account)
    session.commit()
    work(app)
    job = app.get(session, ref)
    assert (job.state, job.attempts, job.errors[0].type) == ("discarded", 1, "RowGone")
    assert [str(error) for error in told] == ["Account 1 no longer exists."]


def test_a_models_method_is_delayed_in_its_own_session(app, session, engine, sql, work):
    class Own(DeclarativeBase):
        pass

    class Member(Own):
        __tablename__ = "members"
        id: Mapped[int] = mapped_column(primary_key=True)
        greeted: Mapped[str] = mapped_column(default="")

        @app.job
        def welcome(self, locale: str) -> None:
            self.greeted += locale

    async def from_an_async_session():
        async_engine = create_async_engine(engine.url)
        async with AsyncSession(async_engine) as own, own.begin():
            own.add(other := Member())
            with pytest.raises(TypeError, match="adelay"):
                other.welcome.delay("fr")
            await other.welcome.adelay("fr")
        await async_engine.dispose()

    Own.metadata.create_all(engine)
    member = Member(greeted="")
    with pytest.raises(ValueError, match="no session"):
        member.welcome.delay("de")
    member.welcome("en ")
    session.add(member)
    ref = member.welcome.set(queue="mail").delay("de")
    session.commit()
    asyncio.run(from_an_async_session())
    work(app)
    assert sql("SELECT greeted FROM members ORDER BY id") == [("en de",), ("fr",)]
    assert app.get(session, ref).queue == "mail"
    with pytest.raises(dbqueue.WrongType, match="no method of a model"):
        app.job(lambda: None).delay()
