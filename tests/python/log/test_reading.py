"""Compressed and growing logs, and the events of one process."""

import bz2
import gzip
import json
import lzma
import signal
import subprocess

import pytest
import zstandard

from tests.python.log.encoder import UNDERWATCH, Script, busy_boot, read
from underwatch import read_log
from underwatch.log.notes import START, Note

PACKERS = [gzip.compress, lzma.compress, bz2.compress, zstandard.compress]


@pytest.mark.parametrize("pack", PACKERS)
def test_a_compressed_log_reads_as_the_plain_one(log, pack):
    first, second = busy_boot().wire(), busy_boot(boot_id=2).wire()
    assert read(log, pack(first) + pack(second)) == read(log, first + second)


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress])
def test_a_compressed_log_that_is_cut_gives_its_start_and_a_warning(log, pack):
    whole, _ = read(log, wire := Script().processes(3000).wire())
    events, notices = read(log, pack(wire)[:-5000])
    assert len(events) > 1000
    assert events == whole[: len(events)]
    assert "cut short" in notices[0]


def segment(number, frames):
    return Note(START, {"recording": "a", "segment": number}).encode() + b"".join(frames)


def test_the_files_of_a_recording_are_put_in_order_and_read_as_one(tmp_path):
    frames = busy_boot().frames()
    files = [tmp_path / name for name in ("lab.uwlog", "lab.000001.uwlog.gz", "lab.000002.uwlog")]
    files[0].write_bytes(segment(3, frames[13:]))
    files[1].write_bytes(gzip.compress(segment(1, frames[:3])))
    files[2].write_bytes(segment(2, frames[3:13]))
    assert list(read_log(files, on_notice=pytest.fail)) == read(files[0], b"".join(frames))[0]


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_following_goes_through_half_frames_rotations_and_an_overwrite(log):
    frames, notices = busy_boot().frames(), []
    log.write_bytes(segment(1, frames[:2]) + frames[2][:5])
    events = read_log(log, follow=True, on_notice=notices.append)

    def following(count):
        return [next(events).seq for _ in range(count)]

    assert following(2) == [0, 1]
    append(log, frames[2][5:] + frames[3])
    log.rename(log.with_name("test.000001.uwlog"))
    log.with_name("test.000002.uwlog").write_bytes(segment(2, frames[4:8]))
    log.write_bytes(segment(3, frames[8:]))
    assert following(14) == list(range(2, 16))
    assert notices == []
    log.write_bytes(Script(boot_id=9).processes(40).wire())
    assert following(81) == list(range(81))
    assert [notice.text for notice in notices] == [f"{log} was overwritten: reading it anew"]


def test_the_command_follows_several_logs_until_it_is_interrupted(tmp_path):
    logs = {name: (tmp_path / name, busy_boot(machine=name).frames()) for name in "ab"}
    for path, frames in logs.values():
        path.write_bytes(frames[0])
    command = [UNDERWATCH, "events", "--follow", "--type", "boot,heartbeat", *logs]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        try:
            assert [json.loads(process.stdout.readline())["machine"] for _ in logs] == ["a", "b"]
            for name, (path, frames) in reversed(logs.items()):
                append(path, b"".join(frames[1:6]))
                event = json.loads(process.stdout.readline())
                assert (event["machine"], event["type"]) == (name, "heartbeat")
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("choice", "seqs"),
    [
        ({"pid": 81}, [1, 3, 4, 5, 8]),
        ({"pid": 81, "types": "process.exit"}, [4, 8]),
        ({"name": "ls"}, [3, 5, 8]),
        ({"name": "/bin/*"}, [3, 5, 2, 6, 7, 8]),
        ({"space": 2}, [2, 6, 7]),
        ({"pid": 81, "name": "cat"}, []),
    ],
)
def test_a_process_is_chosen_from_its_fork_to_its_exit(log, choice, seqs):
    script = Script()
    for space in (1, 2, 3):
        script.add("process.start", space, 0)
    script.add("process.exit", 1, 0, 0, 0)
    script.add("process.exec", 3, 81, 1, 0, "/bin/ls", "ls", "ls", 1, 0, 0, 0)
    script.add("process.exec", 2, 82, 1, 0, "/bin/cat", "cat", "cat", 0, 0, 0, 0)
    script.add("process.exit", 2, 0, 0, 0).add("process.exit", 3, 0, 0, 0)
    assert [event.seq for event in read(log, script.wire(), **choice)[0]] == seqs
