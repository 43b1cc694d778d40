"""`--queues` is read as people write it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbqueue import SetupError
from dbqueue.worker.lanes import Lanes


def read(text):
    return [(lane.spelling, lane.weight) for lane in Lanes(text).all]


@pytest.mark.parametrize(
    "text", ["high,default", "high, default", " high ,default,\r\n", "high\ndefault"]
)
def test_spaces_and_line_ends_change_nothing(text):
    assert read(text) == [("high", None), ("default", None)]


def test_weights_may_be_left_out():
    assert read("high:5, default : 0.5,low") == [("high", 5), ("default", 0.5), ("low", None)]


def test_a_colon_without_a_number_is_part_of_the_name():
    assert read("mail:eu,mail:us:2") == [("mail:eu", None), ("mail:us", 2)]


@pytest.mark.parametrize("text", ["", " , ", "high:0", "high:-1", "high:", ":5", "high:1.2.3"])
def test_a_mistake_is_named(text):
    with pytest.raises(SetupError, match="queues"):
        Lanes(text)


def test_only_the_star_is_special_in_a_pattern():
    lanes = Lanes("mail_*,a.b")
    assert lanes.matches("mail_eu") and lanes.matches("a.b")
    assert not lanes.matches("mailXeu") and not lanes.matches("aXb")


@given(st.text("ab*:,%_\\ .15-\n", max_size=20))
def test_any_text_is_read_or_refused(text):
    try:
        lanes = Lanes(text)
    except SetupError:
        return
    assert all(lanes.matches(lane.spelling.replace("*", "x")) for lane in lanes.all)
    assert all(lane.weight is None or lane.weight > 0 for lane in lanes.all)
