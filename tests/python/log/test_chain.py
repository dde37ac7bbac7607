"""How the recorder seals a log, and goes on from another's seals."""

import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.python.log.chained import SAMPLE, SEAL, link_bytes, note, notes_in, rechained, record
from tests.python.log.encoder import END, Script, busy_boot, read
from underwatch.errors import UnderwatchError
from underwatch.log import Recorder, recorder, sealed
from underwatch.log.verification import verify_log


@pytest.fixture(scope="module")
def frames():
    return busy_boot().frames()


def causes(log):
    return [value["cause"] for kind, value in notes_in(log) if kind == "H"]


@given(data=st.data())
def test_recorders_that_come_and_go_leave_one_chain_as_the_manual_has_it(log, frames, data):
    log.unlink(missing_ok=True)
    wire = b"".join(frames)
    cuts = sorted(data.draw(st.sets(st.integers(1, len(wire) - 1), max_size=5)))
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        record(log, [wire[start:end]], killed=end is not None and data.draw(st.booleans()))
    (found,) = verify_log(log).recordings
    assert rechained(log.read_bytes()) == (log.read_bytes(), found.head.partition(":")[2])
    assert (found.verdict, link_bytes(log)) == ("intact", wire)
    events, notices = read(log)
    assert ([event.seq for event in events], notices) == (list(range(16)), [])


def test_a_seal_comes_a_second_after_news_and_waits_for_the_frame(log, frames, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    with Recorder(log) as recording:
        steps = [(0, frames[0]), (0.9, frames[1][:5]), (1.1, b""), (1.2, frames[1][5:] + b"\1")]
        counts = []
        for now[0], data in [*steps, (2.5, b""), (3.3, b""), (60, b"")]:
            recording.feed(data)
            counts.append(len(causes(log)))
    assert counts == [0, 0, 0, 1, 1, 2, 2]
    assert log.read_bytes()[: SEAL.search(log.read_bytes()).start()].endswith(frames[1][5:])
    assert causes(log) == ["time", "time", "close"]


def test_what_a_killed_recorder_left_is_sealed_late_and_said_to_be(log, frames):
    record(log, frames[:5], killed=True)
    size = log.stat().st_size
    start = list(SEAL.finditer(log.read_bytes()))[-1].end()
    record(log, [])
    result = verify_log(log)
    ((kind, text, _, offset),) = result.findings
    assert (bool(result), kind, offset) == (True, "remark", start)
    assert text.startswith(f"{size - start} bytes from here were sealed late")


@pytest.mark.parametrize("killed", [False, True])
def test_a_restart_launders_no_change_to_what_was_sealed(log, frames, killed, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    record(log, frames[: 1 + killed], killed=killed)
    data = log.read_bytes()
    for at in range(list(SEAL.finditer(data))[-1].end()):
        log.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        record(log, frames[2:3])
        assert verify_log(log).verdict == "altered", at


def test_a_restart_launders_no_addition_to_a_closed_log(log, frames):
    record(log, frames[:5])
    log.write_bytes(log.read_bytes() + frames[5])
    record(log, frames[6:])
    assert "added after the log was closed" in verify_log(log).findings[0].text


def test_a_seal_that_a_full_disk_cut_short_is_no_forgery(log, frames):
    record(log, frames[:2])
    data = log.read_bytes()
    for size in range(list(SEAL.finditer(data))[-1].start(), len(data), 3):
        log.write_bytes(data[:size])
        assert verify_log(log).verdict == "incomplete"
        record(log, frames[2:3])
        assert verify_log(log)


def test_a_restart_reads_only_the_end_of_a_long_log(log, frames, monkeypatch):
    record(log, [frames[0], *[b"firmware text\n" * 20_000] * 60, frames[5]], killed=True)
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *args: sizes.append(args[1]) or pread(*args))
    events = record(log, [Script(boot_id=77).wire()])
    assert sum(sizes) < 3 << 20 < log.stat().st_size / 5
    assert (events[-1].kind, events[-1].checked, bool(verify_log(log))) == ("reboot", True, True)


@pytest.mark.parametrize("version", [1, 5])
def test_an_older_log_is_continued_and_sealed_late(log, version):
    old, _ = read(log, (SAMPLE.parent / f"version-{version}.uwlog").read_bytes())
    size = log.stat().st_size
    new = record(log, [Script(boot_id=77).wire()])
    assert read(log) == (old + new, [])
    result = verify_log(log)
    assert (bool(result), f"{size:,} bytes from here" in result.findings[0].text) == (True, True)


def test_a_newer_chain_is_left_alone(log):
    log.write_bytes(newer := note(b"S", {"chain": 2}))
    with pytest.raises(UnderwatchError, match="newer release"):
        Recorder(log, append=True)
    assert log.read_bytes() == newer


@pytest.mark.parametrize("restart", [False, True])
def test_no_note_from_the_link_passes_for_the_recorders(log, frames, monkeypatch, restart):
    monkeypatch.setattr(recorder, "_CLOCK_INTERVAL", 0)
    monkeypatch.setattr(recorder, "_CLOCK_PATIENCE", 0)
    forged = note(b"E", {"type": "forged"})
    forged += note(b"H", {"seal": 2, "cause": "close", "hash": "0" * 64})
    for cut in range(4):
        log.unlink(missing_ok=True)
        parts = [frames[0] + forged[:cut], forged[cut:] + frames[5]]
        runs = [[part] for part in parts] if restart else [parts]
        live = [event for run in runs for event in record(log, run, killed=True)]
        record(log, [])
        assert "forged" not in [event.type for event in live + read(log)[0]]
        assert ("close" in causes(log)[:-1], verify_log(log).verdict) == (False, "intact")


def test_a_guests_mark_cannot_spoil_the_chain(log):
    seal = note(b"H", {"seal": 1, "cause": "close", "hash": "0" * 64})
    record(log, [Script().add("mark", END + seal, 0, 0).wire()], killed=True)
    record(log, [])
    assert (verify_log(log).verdict, len(read(log)[0])) == ("intact", 2)


def test_another_kind_of_note_is_sealed_too_and_readers_skip_it(log, frames):
    with Recorder(log) as recording:
        recording.note(b"R", {"first": "\xc0"})
        recording.feed(frames[0][:9])
        recording.note(b"R", {"status": 0})
        recording.feed(frames[0][9:])
        with pytest.raises(UnderwatchError, match="no free kind"):
            recording.note(b"H", {})
    found = notes_in(log)
    assert [kind for kind, _ in found[:2]] == ["S", "C"]
    assert [value for kind, value in found if kind == "R"] == [{"first": "\xc0"}, {"status": 0}]
    assert (len(read(log)[0]), bool(verify_log(log, head=recording.head))) == (1, True)


def test_heads_are_told_at_their_interval_and_at_the_close(log, frames, monkeypatch):
    now, heads = [0.0], []
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(sealed, "_SEAL_INTERVAL", 0)
    with Recorder(log, on_head=heads.append, head_interval=5) as recording:
        for now[0], frame in enumerate(frames):
            recording.feed(frame)
    told = [(head["head"].split(":")[1], head["cause"], head["machine"]) for head in heads]
    assert told == [(seal, "time", "lab-1") for seal in ("6", "11", "16")] + [
        ("17", "close", "lab-1")
    ]
