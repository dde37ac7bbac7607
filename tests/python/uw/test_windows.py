"""uw.exe under Wine. Each process of Wine's is one of the host's, so /proc gives the truth."""

import itertools
import os
import shutil
import struct
import subprocess
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.boot.guest import BUILD
from tests.python.uw.reporter import assert_one_line, parse_printed, until

pytestmark = pytest.mark.full

UW, STAND_IN, BUSY = BUILD / "uw.exe", BUILD / "windows/stand-in.exe", BUILD / "windows/busy.exe"
TICK = 10**9 // os.sysconf("SC_CLK_TCK")  # In nanoseconds.

# From hv/hypercall.h.
MARK, REPORT = 0x55570001, 0x55570002
PROCESS = struct.Struct("<IIQ16s")


class Call(NamedTuple):
    seconds: float
    number: int
    data: bytes


class Wine:
    def __init__(self, prefix):
        self._setting = f"WINEPREFIX={prefix}".encode()
        self.environment = os.environ | {
            "WINEPREFIX": str(prefix),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
            "LC_ALL": "C.UTF-8",
            "DISPLAY": "",
            "WAYLAND_DISPLAY": "",
        }

    def serve(self, *command):
        """For what leaves processes behind, which would hold a pipe open."""
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        subprocess.run(command, env=self.environment, check=True, timeout=600, **quiet)

    def run(self, *command, **options):
        options |= {"env": self.environment, "capture_output": True, "encoding": "utf-8"}
        return subprocess.run(["wine", *command], timeout=60, **options)

    def start(self, *command):
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        return subprocess.Popen(["wine", *command], env=self.environment, **pipes)

    def listed(self):
        return parse_printed(self.run(UW, "report", "--print", check=True).stdout)

    def calls(self, *words, **options):
        rows = [
            line.split(" ") for line in self.run(STAND_IN, *words, **options).stdout.splitlines()
        ]
        return [Call(int(at) / 1000, int(call, 16), bytes.fromhex(data)) for at, call, data in rows]

    def names_on_host(self):
        names = []
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if self._setting in (folder / "environ").read_bytes().split(b"\0"):
                    names.append((folder / "comm").read_text().strip())
        return Counter(name for name in names if not name.startswith("wineserver"))


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("wine")
    wine = Wine(prefix)
    wine.serve("wineserver", "--persistent")
    try:
        wine.serve("wine", "wineboot", "--init")
        yield wine
    finally:
        wine.serve("wineserver", "--kill")
        shutil.rmtree(prefix, ignore_errors=True)  # It is large.


def nanoseconds_on_host(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) * TICK


def test_the_list_has_each_process_that_the_host_runs_for_wine(wine):
    def is_the_same():  # Wine's own helpers come and go at first.
        names = Counter(process.name for process in wine.listed().values())
        return names == wine.names_on_host() + Counter(["uw.exe"]) and names["busy.exe"] == 2

    with wine.start(BUSY), wine.start(BUSY):
        until(is_the_same)


@pytest.mark.parametrize("milliseconds", [200, 900])
def test_a_process_has_its_pid_and_the_hosts_cpu_time_until_it_exits(wine, milliseconds):
    with wine.start(BUSY, str(milliseconds)) as busy:
        pid = int(busy.stdout.readline())
        before = nanoseconds_on_host(busy.pid)
        listed = wine.listed()
        after = nanoseconds_on_host(busy.pid)
    assert list(listed) == sorted(listed)
    assert (listed[pid].name, listed[pid].flags) == ("busy.exe", 0)
    assert milliseconds * 10**6 <= before <= listed[pid].nanoseconds <= after
    until(lambda: all(process.name != "busy.exe" for process in wine.listed().values()))


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("a-name-that-is-too-long.exe", "a-name-that-is-"),
        ("caf\u00e9.exe", r"caf\xc3\xa9.exe"),
        ("thirteen-long\u20ac.exe", "thirteen-long"),
    ],
)
def test_a_name_is_utf_8_and_is_cut_between_characters(wine, tmp_path, name, printed):
    with wine.start(shutil.copy(BUSY, tmp_path / name)) as busy:
        pid = int(busy.stdout.readline())
        assert wine.listed()[pid].name == printed


def test_reports_have_the_hypervisors_layout_and_come_at_random_times(wine):
    with wine.start(BUSY, "200") as busy:
        pid = int(busy.stdout.readline())
        calls = wine.calls("report", "--interval", "0.1")
        time = nanoseconds_on_host(busy.pid)
    assert [call.number for call in calls] == [REPORT] * 12
    assert (pid, 0, time, b"busy.exe".ljust(16, b"\0")) in PROCESS.iter_unpack(calls[-1].data)
    pauses = [b.seconds - a.seconds for a, b in itertools.pairwise(calls)]
    assert 0.03 < min(pauses) < max(pauses) - 0.02


def test_a_mark_is_utf_8_with_no_wildcard_expanded(wine):
    (call,) = wine.calls("mark", "\u65e5\u672c", "*", cwd=BUILD)
    assert (call.number, call.data.decode()) == (MARK, "\u65e5\u672c *")


def test_each_line_that_fits_is_a_mark_without_its_ending(wine):
    lines = f"one\r\n{'x' * 257}\r\n{'y' * 256}\r\ntwo\nlast"
    marks = [call.data for call in wine.calls("mark", "-", input=lines)]
    assert marks == [b"one", b"y" * 256, b"two", b"last"]


@pytest.mark.parametrize("words", [["report"], ["mark", "text"]])
def test_a_machine_that_is_not_watched_is_named(wine, words):
    assert_one_line(wine.run(UW, *words), 1, "does not run under Underwatch")


def test_background_is_refused_with_what_to_use_instead(wine):
    assert_one_line(wine.run(STAND_IN, "report", "--background"), 2, "Task Scheduler")
