"""What a recording keeps, and what it refuses to overwrite."""

import re
import subprocess
import time
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.python.log.encoder import ENCODER, END, ROOT, Script, busy_boot, read
from underwatch.errors import UnderwatchError
from underwatch.log import Notice, Recorder, reader, recorder, symbols

BANNER = b"underwatch: version 0.1.0, watching 2 CPUs\r\n"
FAILURE = b"underwatch: error: this CPU lacks EPT: use a newer one\r\nunderwatch: halted\r\n"


@pytest.fixture(scope="module")
def wire():
    return busy_boot().wire()


def record(log, *chunks, **options):
    with Recorder(log, **options) as recording:
        return [event for chunk in chunks for event in recording.feed(chunk)]


@given(st.lists(st.integers(0, 600)), st.sampled_from([0, 1]))
def test_a_log_keeps_the_bytes_and_events_however_they_arrive(log, wire, monkeypatch, cuts, wait):
    monkeypatch.setattr(recorder, "_CLOCK_INTERVAL", 0)
    monkeypatch.setattr(recorder, "_CLOCK_PATIENCE", wait)
    data = b"BdsDxe: starting\r\n" + BANNER + wire
    chunks = [data[a:b] for a, b in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True)]
    notices = []
    live = record(log, *chunks, force=True, on_notice=notices.append)
    assert [event.seq for event in live] == list(range(16))
    assert notices == [Notice("loader", BANNER.decode().strip())]
    assert read(log) == (live, [])
    assert re.sub(rb"\xc1UW[^\xc0]*\xc0", b"", log.read_bytes()) == data


def test_wall_is_the_hosts_time_of_arrival(log, wire):
    first, _, rest = wire.partition(END)
    with Recorder(log) as recording:
        before = datetime.now(UTC)
        recording.feed(first + END)
        time.sleep(0.05)
        between = datetime.now(UTC)
        recording.feed(rest)
    walls = [datetime.fromisoformat(event.wall) for event in read(log)[0]]
    assert before <= walls[0] < between <= walls[1] <= datetime.now(UTC)


def test_a_host_event_in_the_middle_of_a_frame_costs_nothing(log, wire):
    middle = wire.index(END) + 5
    with Recorder(log) as recording:
        recording.feed(wire[:middle])
        (alert,) = recording.add({"type": "alert", "kind": "test"})
        recording.feed(wire[middle:])
    events, notices = read(log)
    assert (events[1], len(events), notices) == (alert, 17, [])
    assert (alert.boot, alert.time, alert.origin) == (events[0].boot, events[0].time, "host")


def test_harm_to_any_byte_of_a_recording_costs_at_most_one_event(log, wire):
    record(log, wire)
    data = log.read_bytes()
    frames = range(data.index(wire), data.index(wire) + len(wire))
    for at in range(len(data)):
        events, notices = read(log, data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :])
        assert len(events) == (15 if at in frames else 16)
        assert notices


def test_the_loaders_error_shows_at_once_and_stays_in_the_log(log):
    notices = []
    with Recorder(log, on_notice=notices.append) as recording:
        recording.feed(b"\x1b[0m" + FAILURE)
        assert notices == [Notice("loader", line) for line in FAILURE.decode().splitlines()]
    said = [
        "the loader said: error: this CPU lacks EPT: use a newer one",
        "the loader said: halted",
    ]
    assert read(log) == ([], said)
    assert read(log, FAILURE) == ([], said)


def test_events_wait_only_so_long_for_their_boot_to_be_named(monkeypatch):
    recording = Recorder()
    assert recording.feed(busy_boot().frames()[1]) == []
    monkeypatch.setattr(recorder, "_HOLD_TIME", 0)
    assert [event.seq for event in recording.feed(b"")] == [1]


def test_a_continued_log_picks_up_even_within_a_frame(log, wire):
    first = record(log, wire[:-60])
    notices = []
    second = record(log, wire[-60:], append=True, on_notice=notices.append)
    assert ([event.seq for event in first + second], notices) == (list(range(16)), [])
    assert read(log) == (first + second, [])


def test_a_log_is_overwritten_only_by_force(log, wire):
    record(log, wire)
    before = log.read_bytes()
    with pytest.raises(UnderwatchError, match=r"exists.*--force"):
        Recorder(log)
    assert log.read_bytes() == before
    record(log, Script().wire(), force=True)
    assert len(read(log)[0]) == 1


def test_a_recording_that_received_nothing_is_not_in_the_way(log, wire):
    record(log)
    assert len(record(log, wire)) == 16


def test_a_file_that_is_no_log_is_not_continued(log):
    log.write_text("my notes\n")
    with pytest.raises(UnderwatchError, match="not an Underwatch log"):
        Recorder(log, append=True)
    assert log.read_text() == "my notes\n"


@pytest.mark.parametrize("option", ["append", "force"])
def test_a_second_recorder_is_refused(log, wire, option):
    with Recorder(log) as first:
        first.feed(wire)
        with pytest.raises(UnderwatchError, match="another program is recording"):
            Recorder(log, **{option: True})
    assert len(read(log)[0]) == 16


def test_a_full_disk_is_named(wire):
    with pytest.raises(UnderwatchError, match=r"No space left.*make room"):
        record("/dev/full", wire)


def binutils(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT).stdout


@pytest.fixture
def panic(monkeypatch):
    """A fault at the start of `take`, under a call that ends `drop`, with the encoder as image."""
    monkeypatch.setattr(symbols, "data_file", lambda _: ENCODER)
    build_id = re.search(r"Build ID: (\w+)", binutils("readelf", "-n", ENCODER))[1]
    table = binutils("nm", "--demangle", "--print-size", ENCODER)
    take, drop = (re.search(rf"(\w+) (\w+) T \S+Log::{f}\(", table) for f in ("take", "drop"))
    backtrace = [int(take[1], 16), int(drop[1], 16) + int(drop[2], 16), 2**40]
    fields = ["page fault", bytes.fromhex(build_id), 0x7E000000, {"rip": 2**63}, backtrace]
    return Script().add("panic", *fields).wire()


def test_a_backtrace_has_the_names_that_addr2line_gives(log, panic):
    event = read(log, panic)[0][1]
    assert (event.severity, event.registers) == ("critical", {"rip": "0x8000000000000000"})
    for frame, step_back in zip(event.backtrace[:2], [0, 1], strict=True):
        address = hex(int(frame["offset"], 16) - step_back)
        function, source = binutils("addr2line", "-Cfe", ENCODER, address).splitlines()
        assert frame["function"] == function
        assert source.endswith(frame["source"])
        assert frame["source"].startswith("eventlog/log.cpp:")
    assert event.backtrace[2] == {"offset": "0x10000000000", "function": None, "source": None}


def test_another_build_gives_no_names_and_says_so(log, panic):
    event = read(log, Script().add("panic", "fault", b"\x99", 0, {}, [0x2000]).wire())[0][1]
    assert event.backtrace[0]["function"] is None
    assert "the release that ran" in event.symbols


def test_a_recording_keeps_the_names_for_a_later_release(log, panic, monkeypatch):
    live = record(log, b"firmware text\r\n" * 100 + panic)
    monkeypatch.undo()
    # So that the panic ends one block, and its names start the next.
    monkeypatch.setattr(reader, "_BLOCK_SIZE", log.read_bytes().index(panic) + len(panic))
    assert "Log::take" in live[1].backtrace[0]["function"]
    assert read(log) == (live, [])
