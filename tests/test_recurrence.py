"""Schedules tick when people expect, and what could be misread is refused."""

import calendar
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbqueue.errors import WrongType, WrongValue
from dbqueue.recurrence import Recurrence

TUESDAY = datetime(2030, 1, 1, 10, 7, 1, tzinfo=UTC)
ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago"]
MOMENTS = st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1), timezones=st.just(UTC))


def ticks(recurrence, start, end):
    found = [recurrence.after(start - timedelta(microseconds=1))]
    while found[-1] < end:
        found.append(recurrence.after(found[-1]))
    return found[:-1]


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("every day at 9am", "01-02 09:00"),
        ("\ufeffEvery  Monday at 17:30\r\n", "01-07 17:30"),
        ("every weekday at 9:30 pm", "01-01 21:30"),
        ("every weekend at noon", "01-05 12:00"),
        ("every Mon, Thurs and Fri at 12 A.M.", "01-03 00:00"),
        ("every tues at 12pm", "01-01 12:00"),
        ("sundays 9am", "01-06 09:00"),
        ("daily at midnight", "01-02 00:00"),
        ("every 15 minutes", "01-01 10:15"),
        ("every 15min", "01-01 10:15"),
        ("every 1 hour", "01-01 11:00"),
        ("every 90 minutes", "01-01 10:30"),
        ("every 5 seconds", "01-01 10:07:05"),
        ("every month", "02-01 00:00"),
        ("Hourly", "01-01 11:00"),
        ("@WEEKLY", "01-06 00:00"),
        ("0 9 * FEB MON-FRI", "02-01 09:00"),
        ("0, 30 22-2 * * *", "01-01 22:00"),
        ("59/15 * * * *", "01-01 10:59"),
        ("0 0 * * 7", "01-06 00:00"),
        ("0 0 L 2 ?", "02-28 00:00"),
        ("0 0 * * mon#2", "01-14 00:00"),
        ("0 0 * * L5", "01-25 00:00"),
        ("0 0 30 2 mon", "02-04 00:00"),
        (timedelta(hours=1), "01-01 11:00"),
    ],
)
def test_a_schedule_is_read_as_people_write_it(when, expected):
    recurrence = Recurrence(when)
    assert recurrence.after(TUESDAY) == datetime.fromisoformat(f"2030-{expected}Z")
    assert Recurrence(recurrence.text).after(TUESDAY) == recurrence.after(TUESDAY)


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("0 0 9 * * ?", "five fields"),
        ("5-5 * * * *", "Write '5'"),
        ("*/90 * * * *", "every 90 minutes"),
        ("*/0 * * * *", "step"),
        ("R * * * *", "cron"),
        ("0 R * * *", "hour"),
        ("0 24 * * *", "0 to 23"),
        ("0 0 30 2 *", "never"),
        ("0 0 */2 * mon", "disagree"),
        ("@reboot", "alias"),
        ("", "phrase"),
        ("every day at 9", "9am or 9pm"),
        ("every day at 13pm", "time of day"),
        ("every mondya at 9am", "monday"),
        ("every 2 days at 9am", "cron"),
        ("every 3 months", "no fixed length"),
        ("every 500 ms", "unit"),
        ("every 0 minutes", "1 second"),
        (timedelta(milliseconds=999), "1 second"),
        (timedelta.max, "10 years"),
        pytest.param("1," * 1000, "500 characters", id="long"),
    ],
)
def test_a_refusal_names_the_cause(when, cause):
    with pytest.raises(WrongValue, match=cause):
        Recurrence(when)


def test_time_zones_are_found_in_any_case_or_suggested():
    assert Recurrence("@daily", " america/new york ").timezone == "America/New_York"
    assert Recurrence("@daily", ZoneInfo("Asia/Tokyo")).timezone == "Asia/Tokyo"
    for typo in ("Europe/Berln", "berlin"):
        with pytest.raises(WrongValue, match="Europe/Berlin"):
            Recurrence("@daily", typo)
    with pytest.raises(WrongType):
        Recurrence("@daily", None)


def test_a_naive_moment_is_refused():
    with pytest.raises(WrongValue, match="no time zone"):
        Recurrence("@daily").after(datetime(2030, 1, 1))


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("when", ["0 0 * * *", "30 1 * * *", "15 2 * * *", "30 23 * * *"])
def test_a_fixed_time_fires_once_on_every_day_of_a_year(zone, when):
    recurrence, local = Recurrence(when, zone), ZoneInfo(zone)
    year = ticks(recurrence, datetime(2030, 1, 1, tzinfo=local), datetime(2031, 1, 1, tzinfo=local))
    assert [tick.astimezone(local).date() for tick in year] == [
        date(2030, 1, 1) + timedelta(days) for days in range(365)
    ]
    for earlier, later in pairwise(year):
        assert recurrence.latest(later - timedelta(seconds=1)) == earlier


@pytest.mark.parametrize("zone", ZONES)
def test_a_frequent_schedule_has_no_gap_at_either_clock_change(zone):
    recurrence, local = Recurrence("*/5 * * * *", zone), ZoneInfo(zone)
    days = [datetime(2030, 1, 1, tzinfo=UTC) + timedelta(n) for n in range(366)]
    changes = [
        (a, b)
        for a, b in pairwise(days)
        if a.astimezone(local).utcoffset() != b.astimezone(local).utcoffset()
    ]
    assert len(changes) == 2
    for start, end in changes:
        day = ticks(recurrence, start, end)
        assert day == [start + timedelta(minutes=5 * n) for n in range(288)]
        assert [recurrence.latest(tick + timedelta(minutes=4)) for tick in day] == day


def subset(low, high):
    return st.none() | st.sets(st.integers(low, high), min_size=1, max_size=3)


@given(subset(1, 31), subset(1, 12), subset(0, 6), MOMENTS)
@settings(max_examples=200)
def test_cron_agrees_with_a_walk_through_the_calendar(dates, months, weekdays, moment):
    def fires(day):
        by_date, by_weekday = day.day in (dates or ()), day.isoweekday() % 7 in (weekdays or ())
        return day.month in (months or [day.month]) and (
            by_date or by_weekday or not (dates or weekdays)
        )

    fields = [",".join(map(str, field or "*")) for field in (dates, months, weekdays)]
    midnight = moment.replace(hour=0, minute=0, second=0, microsecond=0)
    later = next(filter(fires, (midnight + timedelta(n) for n in range(1, 1500))), None)
    if later is None:
        with pytest.raises(WrongValue, match="never"):
            Recurrence(" ".join(["0 0", *fields]))
        return
    recurrence = Recurrence(" ".join(["0 0", *fields]))
    assert recurrence.after(moment) == later
    assert recurrence.latest(moment) == next(
        filter(fires, (midnight - timedelta(n) for n in range(1500)))
    )


@given(MOMENTS)
def test_the_last_day_of_the_month_is_found_in_both_directions(moment):
    recurrence = Recurrence("0 0 L * *")
    before, after = recurrence.latest(moment), recurrence.after(moment)
    assert timedelta(28) <= after - before <= timedelta(31)
    for tick in (before, after):
        assert tick.day == calendar.monthrange(tick.year, tick.month)[1]


@given(
    st.timedeltas(timedelta(seconds=1), timedelta(days=3660))
    | st.sampled_from([timedelta(seconds=n) for n in (1, 60, 3600, 86_400, 604_800)]),
    MOMENTS,
)
def test_an_interval_ticks_at_its_multiples_and_reads_back(interval, moment):
    recurrence = Recurrence(Recurrence(interval).text, "Asia/Kolkata")
    tick = recurrence.after(moment)
    assert moment < tick <= moment + interval
    assert not (tick - datetime(1970, 1, 1, tzinfo=UTC)) % interval


WORDS = "every day at 9am 5 0 1.5 minutes mon and , noon @daily 17:30 ² 99999999999999"
FIELDS = "* * * ? 0 1 7 29 31 60 1-5 5-1 */7 2/3 l l5 5#5 1,l 1#1,3 feb sun-sat 15w h - 1,,2"


@given(
    st.text(max_size=20)
    | st.lists(st.sampled_from(WORDS.split()), max_size=4).map(lambda w: "every " + " ".join(w))
    | st.lists(st.sampled_from(FIELDS.split()), min_size=3, max_size=3).map(
        lambda fields: "*/20 2 " + " ".join(fields)
    ),
    st.sampled_from(ZONES),
    MOMENTS,
)
@settings(max_examples=600)
def test_any_text_is_refused_or_ticks_consistently(when, zone, moment):
    try:
        recurrence = Recurrence(when, zone)
    except WrongValue:
        return
    before, after = recurrence.latest(moment), recurrence.after(moment)
    assert before <= moment < after
    assert recurrence.after(before) == after
    assert recurrence.latest(after) == after
    assert Recurrence(recurrence.text, recurrence.timezone) == recurrence
