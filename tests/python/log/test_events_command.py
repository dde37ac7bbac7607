"""`underwatch events`, `read_log`, the live view, and the command's errors."""

import gzip
import io
import json
import random
import subprocess
import tracemalloc
from datetime import UTC, datetime

import pytest
from rich.console import Console

from tests.python.log.encoder import SECOND, UNDERWATCH, Script, busy_boot, read, underwatch
from underwatch.cli.live import LiveView
from underwatch.log import LogWarning, read_log, reader
from underwatch.version import __version__

HOSTILE = "\x1b]0;title\x07\r\n\x9b2J\u202e[bold]:smile:"


@pytest.fixture
def timed(log):
    script = Script().add("process.start", 1, 0, at=SECOND).add("mark", "m", 0, 0, at=2 * SECOND)
    log.write_bytes(script.add("process.exit", 1, 0, 0, 0, at=3 * SECOND).wire())
    return log


def assert_one_line(result, *words):
    assert (result.returncode != 0, result.stdout, result.stderr.count("\n")) == (True, "", 1)
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize(
    ("selection", "seqs"),
    [
        ({"types": "process"}, [1, 3]),
        ({"types": "*.exit"}, [3]),
        ({"types": ["boot", "mark"]}, [0, 2]),
        ({"types": "boot, mark"}, [0, 2]),
        ({"since": 2}, [2, 3]),
        ({"until": 0}, []),
        ({"since": "0.5", "until": "2"}, [1, 2]),
        ({"since": "2026-01-01T01:00:02+01:00"}, [2, 3]),
        ({"until": datetime(2026, 1, 1, 0, 0, 1, tzinfo=UTC)}, [0, 1]),
    ],
)
def test_events_are_chosen_by_type_and_time(timed, selection, seqs):
    assert [event.seq for event in read_log(timed, **selection)] == seqs


def test_the_command_prints_several_logs_as_json_lines(timed):
    result = underwatch("events", timed, timed, "--type", "process", "--until", "2")
    assert (result.returncode, result.stderr) == (0, "")
    assert list(map(json.loads, result.stdout.splitlines())) == [read(timed)[0][1]] * 2


def test_a_log_can_come_through_a_pipe(timed):
    command = [UNDERWATCH, "events", "/dev/stdin"]
    result = subprocess.run(command, input=timed.read_bytes(), capture_output=True, check=True)
    assert len(result.stdout.splitlines()) == 4


def test_damage_gives_the_events_a_bounded_warning_and_status_0(log):
    log.write_bytes(b"\x80".join(Script().processes(50).frames()))
    result = underwatch("events", log)
    warnings = result.stderr.splitlines()
    assert (result.returncode, len(result.stdout.splitlines()), len(warnings)) == (0, 101, 21)
    assert str(log) in warnings[0]
    assert "80 more" in warnings[-1]


def test_damage_is_a_python_warning_by_default(log):
    log.write_bytes(busy_boot().wire()[:-1])
    with pytest.warns(LogWarning, match="at the end"):
        assert len(list(read_log(str(log)))) == 15


def test_an_empty_file_gives_a_warning(log):
    assert read(log, b"") == ([], ["the file is empty: nothing was recorded"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        pytest.param(b"underwatch: a line\n" * 99, "not an Underwatch log", id="text"),
        pytest.param(random.Random(2).randbytes(200_000), "not an Underwatch log", id="random"),
        pytest.param(bytes(1_000_000), "not an Underwatch log", id="zeros"),
        pytest.param(gzip.compress(b"log", mtime=0), "not an Underwatch log", id="gzip"),
        pytest.param(b"PK\x03\x04", "unpack it", id="zip"),
        pytest.param(b"\xfd7zXZ\0\0", "damaged or cut short", id="xz"),
    ],
)
def test_a_file_that_is_no_log_gets_one_line(log, content, words):
    log.write_bytes(content)
    assert_one_line(underwatch("events", log), str(log), words)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["events", "absent\x1b\n"], r"absent\x1b"),
        (["events", "."], "is a folder"),
        (["events", "test.uwlog", "--type", "proc"], "process.start"),
        (["events", "test.uwlog", "--since", "noon"], "seconds since boot"),
        (["events"], "underwatch events --help"),
        (["evnts"], "No such command"),
        (["attach", "absent"], "does not exist"),
        (["attach", "test.uwlog"], "no serial port"),
        (["attach", "nonsense://x"], "cannot open"),
        (["attach", "loop://", "--baud", "0"], "no speed"),
        (["attach", "loop://", "--log", "absent/log"], "cannot write the log"),
    ],
)
def test_a_mistake_gets_one_line(timed, arguments, words):
    assert_one_line(underwatch(*arguments, cwd=timed.parent), words)


def test_the_version_is_printed():
    assert underwatch("--version").stdout == f"underwatch {__version__}\n"


@pytest.mark.parametrize(
    ("sink", "complaint"),
    [("| head -1", ""), ("> /dev/full", "underwatch: No space left on device\n")],
)
def test_output_that_cannot_be_written_gives_no_traceback(log, sink, complaint):
    log.write_bytes(Script().processes(2000).wire())
    command = ["sh", "-c", f'"$0" events "$1" {sink}', UNDERWATCH, log]
    assert subprocess.run(command, capture_output=True, text=True).stderr == complaint


def test_memory_does_not_grow_with_the_log(log, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK_SIZE", 1024)

    def peak(boots):
        log.write_bytes(Script().processes(100).wire() * boots)
        tracemalloc.start()
        assert sum(1 for _ in read_log(log)) == 201 * boots
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(30) < 1.5 * peak(3)


def shown(log, script, **options):
    console = Console(file=io.StringIO(), **options)
    for event in read(log, script.wire())[0][1:]:
        LiveView(console).show(event)
    return console.file.getvalue()


def test_the_live_view_aligns_events_and_hides_heartbeats(log):
    assert shown(log, Script().processes(1).add("heartbeat", 0), force_terminal=False) == (
        "   0.002000 cpu0   process.start  space 1     root 0x102000\n"
        "   0.003000 cpu1   process.exit   space 1     root 0x102000        1.500 ms CPU"
        "     3 switches\n"
    )


def test_the_live_view_shows_an_exec_as_a_command_line(log):
    argv = b"ls\0\0a b\0\x1b[2"
    script = Script().add("process.exec", 7, 81, 1, 0, "/bin/ls", argv, "ls", 6, True, False, False)
    lines = shown(log, script.add("pause", "breakpoint", 1), force_terminal=False).splitlines()
    assert lines[0].endswith(r"pid 81 ppid 1 uid 0 /bin/ls: ls '' 'a b' '\x1b[2' [truncated]")
    assert lines[1].endswith("by breakpoint on CPU 1")


@pytest.mark.parametrize("terminal", [False, True])
def test_guest_text_cannot_steer_the_terminal(log, terminal):
    script = Script().add("mark", HOSTILE, 0, 0)
    output = shown(log, script, force_terminal=terminal, color_system="standard")
    assert output.endswith(r"\x1b]0;title\x07\r\n\x9b2J\u202e[bold]:smile:" + "\n")
    assert ("\x1b[" in output) == terminal


def test_guest_text_is_whole_but_harmless_in_json(log):
    log.write_bytes(Script().add("mark", HOSTILE + "\x7f", 0, 0).wire())
    line = underwatch("events", log, "--type", "mark").stdout.removesuffix("\n")
    assert line.isprintable()
    assert json.loads(line)["text"] == HOSTILE + "\x7f"
