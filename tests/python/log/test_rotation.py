"""Rotation: what the files are called and hold, and what survives a crash."""

import gzip
import os
import shutil
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.python.log.chained import files_of, link_bytes, notes_in, rechained, record
from tests.python.log.encoder import END, Script, read
from underwatch.errors import UnderwatchError
from underwatch.log import Recorder, logfile
from underwatch.log.rotation import Rotation, choose_rotation
from underwatch.log.verification import verify_log


@pytest.fixture(scope="module")
def wire():
    return Script().processes(80).add("heartbeat", 1).wire()


def names(log):
    return sorted(path.name for path in log.parent.iterdir())


@settings(max_examples=30)
@given(chunk=st.integers(20, 4000), size=st.integers(1024, 2000))
def test_each_file_begins_with_its_place_and_holds_whole_frames(log, wire, chunk, size):
    for path in files_of(log):
        path.unlink()
    live = record(log, [wire[at : at + chunk] for at in range(0, len(wire), chunk)], size)
    files = files_of(log)
    assert names(log) == [f"test.{n:06}.uwlog" for n in range(1, len(files))] + ["test.uwlog"]
    assert (len(live), link_bytes(*files)) == (162, wire)
    (found,) = verify_log(files).recordings
    for number, path in enumerate(files, 1):
        (first, start), (second, _), *_ = notes_in(path)
        assert (first, second, path.read_bytes()[:4]) == ("S", "C", b"\xc1UWS")
        assert (start["recording"], start["segment"]) == (found.recording, number)
        assert link_bytes(path).endswith(END)
        assert (0 if path == log else size) <= path.stat().st_size < size + 1024
    whole = b"".join(path.read_bytes() for path in files)
    assert (found.verdict, rechained(whole)[0]) == ("intact", whole)


def test_a_files_age_outlasts_a_restart_and_silence_makes_no_files(log, wire, monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    counts = []
    for frame in wire.split(END)[:3]:
        with Recorder(log, append=True, rotation=Rotation(age=100)) as recorder:
            recorder.feed(frame + END)
            now[0] += 60
            recorder.feed(b"")
        counts.append(len(names(log)))
    assert counts == [1, 1, 2]


def test_endless_noise_is_rotated_too(log):
    record(log, [bytes(20_000)] * 6, 1024)
    assert (len(files_of(log)) > 2, link_bytes(*files_of(log))) == (True, bytes(120_000))


def test_a_crash_at_any_step_of_a_rotation_loses_nothing(tmp_path, wire, monkeypatch):
    (folder := tmp_path / "live").mkdir()
    crashes = []

    def with_crashes(step):
        def run(*arguments, **options):
            crashes.append(shutil.copytree(folder, tmp_path / str(len(crashes))))
            return step(*arguments, **options)

        return run

    with Recorder(folder / "lab.uwlog", rotation=Rotation(2000, keep=5)) as recorder:
        recorder.feed(wire[:50])
        with monkeypatch.context() as patch:
            for owner, name in [(Path, "rename"), (logfile, "_write_all"), (os, "fsync")]:
                patch.setattr(owner, name, with_crashes(getattr(owner, name)))
            recorder.feed(wire[50:])
    assert any(not (crash / "lab.uwlog").exists() for crash in crashes)
    for crash in crashes:
        log = crash / "lab.uwlog"
        kept = link_bytes(*files_of(log))
        record(log, [wire[len(kept) :]], 2000)
        assert link_bytes(*files_of(log)) == wire
        assert verify_log(files_of(log))


def test_keep_deletes_the_oldest_compressed_or_not_and_nothing_else(log, wire):
    record(log, [wire], 1024)
    first, second, *_ = before = files_of(log)
    first.with_name(f"{first.name}.gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    second.write_text("my notes")
    record(log, [wire], 1024, keep=2)
    *_, last = (value["segment"] for kind, value in notes_in(log) if kind == "S")
    assert last > len(before)
    assert names(log) == [f"test.{n:06}.uwlog" for n in (2, last - 2, last - 1)] + ["test.uwlog"]


def test_a_deleted_current_file_stays_missing_after_a_restart(log, wire):
    record(log, [wire], 2000)
    lost, notices = len(files_of(log)), []
    log.unlink()
    record(log, [wire], 2000, on_notice=notices.append)
    (finding,) = verify_log(files_of(log)).findings
    assert (finding.kind, f"segment {lost} is missing" in finding.text) == ("incomplete", True)
    assert "is gone" in notices[0].text


def test_another_recordings_segments_are_never_overwritten(log, wire):
    record(log, [wire], 2000)
    before = [path.read_bytes() for path in files_of(log)]
    with pytest.raises(UnderwatchError, match="is in the way of rotation"):
        record(log, [wire], 2000, force=True)
    assert [path.read_bytes() for path in files_of(log)] == before


def test_recording_goes_on_when_rotation_fails(log, wire):
    notices = []
    with Recorder(log, rotation=Rotation(1024), on_notice=notices.append) as recorder:
        (obstacle := log.with_name("test.000001.uwlog")).write_text("my notes")
        recorder.feed(wire)
    assert (obstacle.read_text(), len(read(log)[0])) == ("my notes", 162)
    assert ["cannot rotate" in notice.text for notice in notices] == [True]
    assert verify_log(log)


def test_the_new_file_is_locked_and_as_private_as_the_old(log, wire):
    log.touch(0o600)
    with Recorder(log, rotation=Rotation(1024)) as recorder:
        recorder.feed(wire)
        with pytest.raises(UnderwatchError, match="another program is recording"):
            Recorder(log, append=True)
    assert {path.stat().st_mode & 0o777 for path in files_of(log)} == {0o600}


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        ("100M", {"size": 100 << 20}),
        ("1.5 GiB", {"size": 3 << 29}),
        ("64kb", {"size": 65536}),
        (4096, {"size": 4096}),
        ("30min", {"age": 1800}),
        ("1d, 2G", {"age": 86400, "size": 2 << 30}),
    ],
)
def test_a_limit_is_a_size_or_an_age(text, limits):
    assert choose_rotation(text, 3) == Rotation(**limits, keep=3)


@pytest.mark.parametrize(
    ("text", "keep", "words"),
    [
        ("30m", None, "30M or 30min"),
        ("100", None, "at least 1K"),
        ("daily", None, "such as 1d"),
        ("1d,2d", None, "one of each"),
        ("1d", 0, "--keep is 0"),
        (None, 3, "give --rotate too"),
    ],
)
def test_a_bad_limit_is_named(text, keep, words):
    with pytest.raises(UnderwatchError, match=words):
        choose_rotation(text, keep)
