"""The shop's own tables."""

import os
from datetime import datetime
from decimal import Decimal
from functools import cache

from sqlalchemy import DateTime, Engine, ForeignKey, create_engine, func, make_url
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


@cache
def engine() -> Engine:
    return create_engine(make_url(os.environ["DATABASE_URL"]).set(drivername="postgresql+psycopg"))


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


class Account(Base):
    """A seller, who hears of each order by a webhook."""

    __tablename__ = "accounts"
    name: Mapped[str]


class User(Base):
    __tablename__ = "users"
    email: Mapped[str] = mapped_column(unique=True)


class Order(Base):
    __tablename__ = "orders"
    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id"))
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"), index=True)
    total: Mapped[Decimal]
    placed_at: Mapped[datetime] = mapped_column(DateTime(timezone=True), server_default=func.now())


class Product(Base):
    __tablename__ = "products"
    sku: Mapped[str]
    name: Mapped[str]
    price: Mapped[Decimal]


class Email(Base):
    """Stands in for a mail server: the shop sends an email by adding a row."""

    __tablename__ = "emails"
    recipient: Mapped[str]
    text: Mapped[str]
