"""The scheduler's rules, against the model of replay.cpp."""

import random

import pytest

from tests.python.disk.replay import seconds_for

COUNT, SIZE, FAR = 400, 256, 10**8


def in_sequence(space, think=0.0002):
    return [(space, space * FAR + at * SIZE, SIZE, think) for at in range(COUNT)]


def gain(reads):
    return seconds_for(reads, "plain") / seconds_for(reads, "anticipate")


def test_two_readers_in_sequence_get_nearly_the_whole_disk():
    """They change places every 125 ms, at 11 ms a seek."""
    alone = seconds_for(in_sequence(1), "plain")
    assert seconds_for(in_sequence(1) + in_sequence(2), "anticipate") < 2 * alone / 0.85


def test_nobody_waits_for_a_process_that_reads_at_random():
    places = random.Random(1)
    reads = [(space, places.randrange(FAR), 8, 0.0002) for space in (1, 2) for _ in range(COUNT)]
    assert gain(reads) == pytest.approx(1, abs=0.01)


def test_waiting_for_a_slow_thinker_is_given_up():
    assert gain(in_sequence(1, 0.008) + in_sequence(2, 0.008)) > 0.98


def test_a_far_reader_is_not_starved():
    endless = [(1, at * SIZE, SIZE, 0.0002) for at in range(10 * COUNT)]
    slow_brief = in_sequence(2, 1.0)[:5]
    # Were it served only after the other, its seconds of thinking would come on top.
    assert seconds_for(endless + slow_brief, "anticipate") < seconds_for(endless, "plain") + 0.3
