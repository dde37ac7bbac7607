"""The options of `uw report`, its pace, and what it makes of the hypervisor's answers."""

import itertools
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.python.uw.reporter import (
    NONSENSE,
    OFF,
    OK,
    TOO_FAST,
    TOO_LONG,
    UNREADABLE,
    UW,
    assert_one_line,
    run,
    until,
)

QUIT, UNKNOWN_CALL = "qu"
NOBODY = 65534


@pytest.mark.parametrize("interval", ["0.09", "5.1", "-1", "nan", "1s", ""])
def test_a_bad_interval_is_refused(interval):
    assert_one_line(run(UW, "report", "--interval", interval), 2, "0.1 to 5")


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--interval"], "0.1 to 5"), (["--hide"], "--hide"), (["--print", "--background"], "one")],
)
def test_bad_options_are_refused(options, words):
    assert_one_line(run(UW, "report", *options), 2, words)


def test_help_names_every_option():
    text = run(UW, "report", "--help", check=True).stdout
    assert all(option in text for option in ("--interval", "--background", "--print"))


@pytest.mark.parametrize(
    "words",
    [["report"], ["report", "--background"], ["report", "--interval=5"], ["mark", "text"]],
)
def test_a_machine_that_is_not_watched_is_named(words):
    assert_one_line(run(UW, *words), 1, "does not run under Underwatch")


@pytest.mark.parametrize("options", [[], ["--background"]])
def test_an_older_hypervisor_is_named(stand_in, options):
    assert_one_line(stand_in.run(UNKNOWN_CALL, *options), 1, "takes no reports")


@pytest.mark.parametrize(
    ("answer", "words"),
    [(TOO_LONG, "more processes"), (TOO_FAST, "too many reports"), (NONSENSE, "refused")],
)
def test_a_refusal_is_said_once_and_reports_go_on(stand_in, answer, words):
    assert_one_line(stand_in.run(answer * 2 + QUIT), 0, words)
    assert len(stand_in.calls()) == 3


def test_an_unreadable_list_is_handed_in_again(stand_in):
    assert stand_in.run(UNREADABLE * 2 + OK + QUIT).stderr == ""
    first, second, third, fourth = (call.processes for call in stand_in.calls())
    assert first == second == third != fourth


def test_reports_go_on_quietly_at_random_times_while_the_service_is_off(stand_in):
    result = stand_in.run(OFF * 15 + QUIT)
    assert (result.returncode, result.stderr) == (0, "")
    pauses = [b.seconds - a.seconds for a, b in itertools.pairwise(stand_in.calls())]
    assert 0.05 <= min(pauses) < 0.13
    assert max(pauses) - min(pauses) > 0.02


def test_the_background_reporter_has_reported_and_keeps_nothing_of_its_caller(stand_in):
    with stand_in.log.open() as inherited:
        command = stand_in.command(OK, "--background")
        parent = subprocess.Popen(command, pass_fds=[inherited.fileno()])
    assert parent.wait() == 0
    first = stand_in.calls()[0]
    pid = first.reporter
    try:
        assert first.processes.keys() >= {parent.pid, pid}
        assert os.getsid(pid) == pid
        user = os.geteuid() or NOBODY
        assert "Uid:" + f"\t{user}" * 4 in Path(f"/proc/{pid}/status").read_text()
        assert Path(f"/proc/{pid}/cwd").readlink() == Path("/")

        def files():  # realpath bears with one that is closed meanwhile.
            return sorted(os.path.realpath(each) for each in Path(f"/proc/{pid}/fd").iterdir())

        until(lambda: files() == ["/dev/null"] * 3 + ["/proc"])
        assert parent.pid not in stand_in.next_list()
    finally:
        os.kill(pid, signal.SIGKILL)
