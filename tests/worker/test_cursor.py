"""The cursor is used only while scans from the head are slow, and then loses no priority."""

from dbqueue.store.claiming import Claimed, Stretch
from dbqueue.worker.cursor import LOOK_BACK, Cursor

NOW = 1000.0


def scan(cursor, seconds, *places, ran_dry=False):
    cursor.learn(None, Claimed(list(places), NOW, seconds), ran_dry)


def test_one_slow_scan_is_taken_for_chance():
    cursor = Cursor()
    for seconds in (0.0001, 9, 0.0001, 9):
        scan(cursor, seconds, (0, 1.0, 1))
        assert cursor.plan(5)[0] == [None]


def test_slow_scans_make_it_go_on_from_the_last_job():
    cursor = Cursor()
    scan(cursor, 9, (0, 1.0, 1))
    scan(cursor, 9, (0, 1.0, 2), (0, 2.0, 3))
    assert cursor.plan(500) == ([Stretch((0, 2.0, 3), False)], 500)


def test_a_more_urgent_priority_that_ran_empty_is_still_looked_at_first():
    cursor = Cursor()
    scan(cursor, 9, (-1, 1.0, 1))
    scan(cursor, 9, (5, 1.0, 2))
    urgent, rest = cursor.plan(10)[0]
    assert urgent == Stretch((-1, NOW - 9 - LOOK_BACK, 0), True)
    assert rest == Stretch((5, 1.0, 2), False)


def test_a_job_that_commits_during_a_slow_scan_is_not_left_behind():
    cursor = Cursor()
    for _ in range(2):
        cursor.learn(None, Claimed([(0, 90.0, 1)], at=100.0, seconds=3.0), ran_dry=True)
    [stretch], _ = cursor.plan(10)
    assert stretch.after < (0, 97.0, 2)
