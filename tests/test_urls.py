import contextlib
from urllib.parse import quote

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, create_engine, make_url
from sqlalchemy.ext.asyncio import create_async_engine

from dbqueue.errors import SetupError, WrongType
from dbqueue.urls import conninfo, parameters, redacted, with_database

PLAIN = {"user": "ann", "password": "secret", "host": "db", "port": "6432", "dbname": "shop"}
ADDRESS = "ann:secret@db:6432/shop"
passwords = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)


@pytest.mark.parametrize(
    "database",
    [
        f"postgres://{ADDRESS}",
        f"\ufeff PostgreSQL://{ADDRESS}\r\n",
        f'"postgresql+psycopg2://{ADDRESS}"',
        f"postgresql+asyncpg://{ADDRESS}?prepared_statement_cache_size=0",
        "postgresql:///shop?host=db:6432&user=ann&password=secret",
        "host=db port=6432 dbname=shop user=ann password='secret'",
        make_url(f"postgresql://{ADDRESS}"),
        create_engine(f"postgresql+psycopg2://{ADDRESS}"),
        create_async_engine(f"postgresql+asyncpg://{ADDRESS}"),
    ],
)
def test_every_spelling_names_the_same_database(database):
    assert parameters(database) == PLAIN


@pytest.mark.parametrize(
    ("url", "host", "port"),
    [
        ("postgresql://a:1,b:2/shop", "a,b", "1,2"),
        ("postgresql://a,b:2/shop", "a,b", ",2"),
        ("postgresql://[::1]:1,[::2]/shop", "::1,::2", "1,"),
        ("postgresql+psycopg:///shop?host=a:1&host=b:2", "a,b", "1,2"),
        ("postgresql+psycopg:///shop?host=a,b&port=1,2", "a,b", "1,2"),
        (make_url("postgresql:///shop?host=a:1&host=b:2"), "a,b", "1,2"),
    ],
)
def test_several_hosts_lead_to_the_primary(url, host, port):
    found = conninfo_to_dict(conninfo(url))
    assert (found["host"], found["port"]) == (host, port)
    assert found["target_session_attrs"] == "read-write"


@pytest.mark.parametrize(
    ("url", "key", "value"),
    [
        ("postgresql://%2Frun%2Fpostgresql/shop", "host", "/run/postgresql"),
        ("postgresql:///shop?host=/cloudsql/a:b:c", "host", "/cloudsql/a:b:c"),
        ("postgresql+asyncpg://db/shop?ssl=true", "sslmode", "require"),
        ("postgresql+asyncpg://db/shop?ssl=verify-full", "sslmode", "verify-full"),
        ("postgresql://db:1/shop?user=ann@server", "user", "ann@server"),
        ("postgresql://ann@server:secret@db/shop", "user", "ann@server"),
        ("postgresql://db/shop?connect_timeout=60", "connect_timeout", "60"),
        ("postgresql://db/shop", "connect_timeout", "5"),
        ("postgresql://db/shop", "options", None),
        ("postgresql://db/shop?options=-c+jit%3Doff", "options", "-c jit=off"),
    ],
)
def test_options_reach_libpq(url, key, value):
    assert conninfo_to_dict(conninfo(url)).get(key) == value


@pytest.mark.parametrize("path", ["", "/shop", "/shop?sslmode=require"])
@pytest.mark.parametrize("password", ["p@ss", "a/b", "a#b?c", "a:b", "100%", "a+b c", "it's\\"])
def test_a_password_pasted_without_escapes_survives(password, path):
    found = conninfo_to_dict(conninfo(f"postgres://ann:{password}@db{path}"))
    assert (found["password"], found["host"]) == (password, "db")


@given(passwords)
def test_any_escaped_password_survives_and_is_never_shown(password):
    text = f"postgres://ann:{quote(password, safe='')}@db/shop"
    for url in (text, with_database(text, "shop"), URL.create("postgres", "ann", password)):
        assert conninfo_to_dict(conninfo(conninfo(url)))["password"] == password
    assert redacted(conninfo(text)) == "host=db dbname=shop user=ann"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mysql://ann:secret@db/shop", "needs Postgres"),
        ("ann:secret@db/shop", "cannot be read"),
        ("postgres://ann:secret/shop", "cannot be read"),
        ("postgres://ann:a?secret=b@db/shop", "cannot be read"),
        ("postgres://ann:secret@db/shop?sslmod=require", "Did you mean 'sslmode'"),
        ("postgres://ann:secret%00@db/shop", "NUL"),
        ("", "cannot be read"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, message):
    with pytest.raises(SetupError, match=message) as caught:
        conninfo(url)
    assert "secret" not in str(caught.value)


def test_something_that_is_no_database_is_refused():
    with pytest.raises(WrongType, match="URL or an Engine"):
        conninfo(5432)


@given(st.lists(st.sampled_from([*":/@?&=,[]% '1a", "host", "port", "ssl"])).map("".join))
def test_any_url_is_read_or_refused(rest):
    with contextlib.suppress(SetupError):
        assert "connect_timeout" in conninfo_to_dict(conninfo(f"postgres://{rest}"))


def test_postgres_accepts_the_defaults(server_url):
    with psycopg.connect(conninfo(server_url)) as connection:
        assert connection.info.encoding == "utf-8"


def test_an_option_of_another_tool_is_named_with_the_fix():
    with pytest.raises(SetupError, match=r"'schema'\. Remove it"):
        parameters("postgresql:///shop?schema=public")
