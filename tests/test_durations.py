import contextlib
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbqueue.durations import LONGEST, describe, parse_duration, parse_time, seconds
from dbqueue.errors import WrongType, WrongValue


def test_seconds_takes_numbers_and_timedeltas():
    assert [seconds(each, "wait") for each in (0, 1.5, timedelta(minutes=2))] == [0, 1.5, 120]


@pytest.mark.parametrize("value", [True, "5", None])
def test_seconds_refuses_other_types_by_name(value):
    with pytest.raises(WrongType, match="wait must be"):
        seconds(value, "wait")


@pytest.mark.parametrize(
    "value", [-1, float("nan"), float("inf"), 10**400, timedelta.max, timedelta(seconds=-1)]
)
def test_seconds_refuses_impossible_lengths_by_name(value):
    with pytest.raises(WrongValue, match="wait must be"):
        seconds(value, "wait")


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "30": 30,
        " .5 ": 0.5,
        "1.5s": 1.5,
        "250 MS": 0.25,
        "7\u00a0Days\r\n": 604800,
        "1h30m": 5400,
        "1 hour, 30 minutes and 5 seconds": 5405,
        "PT5M": 300,
        "p1dt1h": 90000,
    }.items(),
)
def test_durations_are_read_as_people_write_them(text, expected):
    assert parse_duration(text) == expected


@pytest.mark.parametrize(
    "text",
    ["", "P", "-5", "1,5s", "1,500", "1h30", "P1M", "2 months", "nan", "1e999", "9" * 101],
)
def test_unclear_durations_are_refused(text):
    with pytest.raises(WrongValue):
        parse_duration(text)


@pytest.mark.parametrize(
    "text",
    [
        "2030-01-31T09:00:00Z",
        "2030-01-31t09:00z",
        " 2030-01-31  9:00 UTC ",
        "2030-01-31 11:00:00 +02:00",
        "2030-01-31 04:00:00.000-05",
        "20300131T100000+0100",
    ],
)
def test_times_are_read_as_people_write_them(text):
    assert parse_time(text) == datetime(2030, 1, 31, 9, tzinfo=UTC)


def test_relative_times_count_from_now():
    before = datetime.now(UTC)
    now, later = parse_time("Now"), parse_time("in 5m")
    assert before <= now <= later - timedelta(minutes=5) <= datetime.now(UTC)


@pytest.mark.parametrize("text", ["2030-01-31 09:00", "2030-01-31"])
def test_a_time_without_a_zone_is_refused_with_the_fix(text):
    with pytest.raises(WrongValue, match=r"Write 2030-01-31T0\d:00:00Z"):
        parse_time(text)


@pytest.mark.parametrize("text", ["01/02/2030", "2030-01-31+02:00", "0001-01-01T00:00+02:00"])
def test_unclear_times_are_refused(text):
    with pytest.raises(WrongValue, match="is not a time"):
        parse_time(text)


@pytest.mark.parametrize(
    ("length", "text"),
    [
        (0, "0 s"),
        (0.00034, "340 µs"),
        (0.012, "12 ms"),
        (0.9999, "1 s"),
        (3.21, "3.2 s"),
        (59.9, "1 min"),
        (300, "5 min"),
        (172800, "2 d"),
    ],
)
def test_descriptions_are_short(length, text):
    assert describe(length) == text


@given(st.floats(1e-5, LONGEST / 2))
def test_a_description_reads_back_as_about_the_same_length(length):
    assert parse_duration(describe(length)) == pytest.approx(length, rel=0.06)


@given(st.text("0123456789 .,:+-eEpPtTzZdhmsin") | st.text())
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(WrongValue):
        assert 0 <= parse_duration(text) <= LONGEST
    with contextlib.suppress(WrongValue):
        assert parse_time(text).tzinfo is UTC
