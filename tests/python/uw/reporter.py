"""Runs the reporter on the host, and reads what it prints or hands in."""

import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from tests.boot.guest import BUILD

UW = BUILD / "uw"
PROGRAMS = BUILD / "programs"

# From hv/hypercall.h.
SPACELESS = 1
OK, TOO_LONG, UNREADABLE, TOO_FAST, OFF, NONSENSE = "012345"


class Process(NamedTuple):
    flags: int
    nanoseconds: int
    name: str


class Call(NamedTuple):
    seconds: float
    reporter: int
    processes: dict[int, Process]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def assert_one_line(result, status, words):
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (status, "")
    assert words in line


def parse_printed(text):
    rows = [line.split(" ", 3) for line in text.splitlines()]
    return {int(pid): Process(int(flags), int(cpu), name) for pid, flags, cpu, name in rows}


def parse_call(line):
    when, reporter, *words = line.split()
    processes = {
        int(pid): Process(int(flags), int(cpu), bytes.fromhex(name).rstrip(b"\0").decode("latin-1"))
        for pid, flags, cpu, name in (word.split(":") for word in words)
    }
    return Call(int(when) / 1e9, int(reporter), processes)


def printed():
    return parse_printed(run(UW, "report", "--print", check=True).stdout)


def until(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class StandIn(NamedTuple):
    """tests/programs/reporter/scripted.c, which answers in the hypervisor's place."""

    log: Path

    def command(self, answers, *options):
        return [PROGRAMS / "scripted-report", self.log, answers, "--interval", "0.1", *options]

    def run(self, answers, *options):
        return run(*self.command(answers, *options))

    def calls(self):
        return [parse_call(line) for line in self.log.read_text().split("\n")[:-1]]

    def next_list(self):
        """One that was begun after this call."""
        wanted = len(self.calls()) + 1
        return until(lambda: self.calls()[wanted:])[0].processes
