"""The log over a true 115200 baud: what fits, what a flood loses, and what it never loses."""

from itertools import pairwise

import pytest

from tests.boot.guest import PATIENCE, PROGRAMS, catch_up, machine_with_programs, of_type
from underwatch.log.frame import parse_frame
from underwatch.log.notes import without_notes
from underwatch.log.wire import END

BAUD = 115_200
BYTES_A_SECOND = BAUD / 10
RING = 256 << 10
HEARTBEATS_BETWEEN_STATS = 10

# Marks may fill half of the ring and process events seven eighths; a fork is about 45 bytes.
MARKS = 1500
FORKS_THAT_FIT = 500
FORKS_THAT_OVERFLOW = 4000

pytestmark = pytest.mark.xdist_group("link")


class Episode:
    """The events from before a command until the link has had time to send all that it caused."""

    def __init__(self, machine, *command, drain_seconds):
        self.first = catch_up(machine)
        self.output = machine.exec(command, check=True, timeout=PATIENCE).text
        machine.exec(["sleep", str(drain_seconds)], check=True, timeout=PATIENCE)
        self.last = catch_up(machine)
        self.earlier = [event for event in machine.events if event.seq < self.first.seq]
        self.events = [
            event for event in machine.events if self.first.seq < event.seq < self.last.seq
        ]
        self.process_events = of_type(self.events, "process.start", "process.exit")
        self.losses = of_type(self.events, "lost")

    @staticmethod
    def process_events_of(spaces):
        """The command and `sleep` come on top, and so does half of each of the two marks."""
        return 2 * (spaces + 3)


class Flood(Episode):
    def __init__(self, machine, forks):
        seconds = int(RING / BYTES_A_SECOND) + 5
        super().__init__(
            machine, f"{PROGRAMS}/flood", str(MARKS), str(forks), drain_seconds=seconds
        )
        self.marks_made = [int(number) for number in self.output.split()]
        self.marks_seen = [int(mark.text.split()[1]) for mark in of_type(self.events, "mark")]
        self.process_events_missing = self.process_events_of(forks) - len(self.process_events)

    def stats_missing(self):
        before = len(of_type(self.earlier, "heartbeat"))
        after = before + len(of_type(self.events, "heartbeat"))
        due = after // HEARTBEATS_BETWEEN_STATS - before // HEARTBEATS_BETWEEN_STATS
        return due - len(of_type(self.events, "stats"))

    def assert_losses_add_up(self):
        lost = sum(loss.count for loss in self.losses)
        marks_missing = len(self.marks_made) - len(self.marks_seen)
        assert set(self.marks_seen) <= set(self.marks_made)
        assert sum(loss.process_events for loss in self.losses) == self.process_events_missing
        assert lost == marks_missing + self.process_events_missing + self.stats_missing()
        assert lost == self.last.seq - self.first.seq - 1 - len(self.events)


def assert_a_heartbeat_each_second(episode):
    times = [event.time for event in (episode.first, *of_type(episode.events, "heartbeat"))]
    assert max(later - earlier for earlier, later in pairwise([*times, episode.last.time])) < 1.05
    assert len(times) - 1 == pytest.approx(episode.last.time - episode.first.time, abs=1.05)


def backlog(log, stats):
    """The bytes that waited in the ring when this event joined them."""
    received = without_notes(log.read_bytes())  # A note may fall inside a frame.
    pieces = (data.rpartition(b"\n")[2] for data in received.split(END))  # Without text.
    frames = ((parse_frame(data), len(data + END)) for data in pieces)
    return sum(size for frame, size in frames if frame and frame.seq < stats.seq) - stats.link_bytes


class TestByDefault:
    @pytest.fixture(scope="class")
    @staticmethod
    def log(tmp_path_factory):
        return tmp_path_factory.mktemp("link") / "link.uwlog"

    @pytest.fixture(scope="class")
    @staticmethod
    def machine(log):
        with machine_with_programs(baud=BAUD, log=log) as machine:
            yield machine

    def test_heartbeats_go_on_while_the_guest_idles(self, machine):
        episode = Episode(machine, "true", drain_seconds=60)
        assert episode.last.time - episode.first.time > 60
        assert_a_heartbeat_each_second(episode)

    @pytest.mark.parametrize("seconds", [35, pytest.param(100, marks=pytest.mark.full)])
    def test_100_starts_a_second_lose_nothing_and_build_no_backlog(
        self, machine, log, record_property, seconds
    ):
        count = 100 * seconds
        command = (f"{PROGRAMS}/spawn", "fork-exec", str(count), "100")
        episode = Episode(machine, *command, drain_seconds=0)
        assert episode.last.time - episode.first.time < seconds + 0.5
        assert not episode.losses
        assert len(episode.process_events) == episode.process_events_of(2 * count)

        # More crossed the link than the ring holds, and it never held a tenth of a second's worth.
        stats = of_type(episode.events, "stats")
        rate = (stats[-1].link_bytes - stats[0].link_bytes) / (stats[-1].time - stats[0].time)
        backlogs = [backlog(log, each) for each in stats]
        record_property("link", {"bytes a second": round(rate), "backlogs": backlogs})
        assert rate * seconds > RING
        assert all(0 <= waiting < BYTES_A_SECOND / 10 for waiting in backlogs), backlogs

    def test_a_flood_of_marks_loses_marks_and_spares_process_events(self, machine):
        flood = Flood(machine, FORKS_THAT_FIT)
        assert len(flood.marks_seen) < len(flood.marks_made) < MARKS
        assert flood.process_events_missing == 0
        assert not any("severity" in loss for loss in flood.losses)
        flood.assert_losses_add_up()

    def test_a_flood_of_processes_is_an_alert_that_counts_exactly_what_it_cost(self, machine):
        flood = Flood(machine, FORKS_THAT_OVERFLOW)
        assert flood.process_events_missing > 0
        assert all(("severity" in loss) == (loss.process_events > 0) for loss in flood.losses)
        flood.assert_losses_add_up()
        assert_a_heartbeat_each_second(flood)


@pytest.mark.full
class TestWhenLossless:
    @pytest.fixture(scope="class")
    @staticmethod
    def flood():
        with machine_with_programs(baud=BAUD, lossless=True) as machine:
            return Flood(machine, FORKS_THAT_OVERFLOW)

    def test_the_same_flood_loses_nothing(self, flood):
        assert not flood.losses
        assert flood.marks_seen == flood.marks_made
        assert flood.process_events_missing == 0
        flood.assert_losses_add_up()

    def test_the_guest_is_slowed_evenly_and_never_frozen(self, flood):
        deeds = of_type(flood.events, "mark", "process.start", "process.exit")
        until_the_sleep = deeds[:-2]
        assert max(b.time - a.time for a, b in pairwise(until_the_sleep)) < 0.5

    def test_the_saturated_link_runs_at_its_baud_rate(self, flood):
        stats = of_type(flood.events, "stats")
        rates = [each.link_bytes / (each.time - flood.first.time) for each in stats[1:]]
        assert max(rates) == pytest.approx(BYTES_A_SECOND, rel=0.03)
