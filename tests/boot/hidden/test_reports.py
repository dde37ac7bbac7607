"""The reporter is not trusted, and the defender sees what it said."""

import json

import pytest

from tests.boot.guest import sh
from tests.boot.hidden.scene import IDLE, Scene
from tests.python.log.encoder import underwatch
from underwatch import read_log, read_reports

pytestmark = pytest.mark.xdist_group("hidden")

# hv/hypercall.h
OK, TOO_LONG, UNREADABLE, TOO_FAST, OFF, NONSENSE = range(6)


def kinds(scene):
    scene.catch_up()
    return [event.kind for event in scene.of_type("alert")]


def test_the_list_that_was_compared_is_the_one_that_the_guests_ps_shows(machine, log):
    scene = Scene(machine, filtered=False)
    workers = scene.start("worker", 100, **IDLE)
    scene.wait(2)
    sh(machine, f"kill {workers[0].pid}")
    scene.wait(2)
    lines = sh(machine, "exec ps -o pid,vsz,comm").splitlines()[1:]
    shown = {
        int(pid): name
        for pid, size, name in (line.split(None, 2) for line in lines)
        if size != "0" and name != "ps"
    }
    assert len(shown) == 99 + 2

    def lasting(processes):
        return {
            row["pid"]: row["name"] for row in processes if row["name"] not in ("sh", "sleep", "ps")
        }

    sh(machine, "sleep 2")
    assert lasting(machine.reported().processes) == shown
    assert lasting(json.loads(underwatch("reported", log, "--json").stdout)["processes"]) == shown
    assert " worker\n" in underwatch("reported", "--socket", machine.socket).stdout

    censuses = {census.number: census for census in scene.of_type("census")}
    reports = {r.number: r for r in read_reports(read_log(log)) if r.number in censuses}
    assert reports.keys() == censuses.keys()
    for number, report in reports.items():
        assert sum(not row["spaceless"] for row in report.processes) == censuses[number].processes


def test_silence_is_an_alert_but_a_restart_is_not(machine):
    scene = Scene(machine, filtered=False)
    sh(machine, "killall uw; sleep 3; uw report --background; sleep 3")
    assert kinds(scene) == []
    sh(machine, "killall uw; sleep 30")
    assert kinds(scene) == ["reporter-silent"]
    silence = scene.of_type("alert")[0].time - scene.of_type("census")[-1].time
    assert silence == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize(
    ("how", "status", "alerts"),
    [
        *[(how, NONSENSE, {"nonsense"}) for how in ("ragged", "empty", "twice", "flags")],
        ("long", TOO_LONG, {"nonsense"}),
        ("time", NONSENSE, {"rival", "nonsense"}),
        ("longest", OK, {"rival"}),
        ("flood", TOO_FAST, {"rival", "flood"}),
        ("kernel", UNREADABLE, set()),
    ],
)
def test_a_bad_report_is_an_alert_and_good_ones_go_on(machine, how, status, alerts):
    scene = Scene(machine, filtered=False)
    assert int(sh(machine, f"sleep 8; misreport {how}")) == status
    assert set(kinds(scene)) == {f"reporter-{kind}" for kind in alerts}
    if status == OK:
        assert "\x1b" not in underwatch("reported", "--socket", machine.socket).stdout
    scene.wait(3)
    assert "uw" in [row["name"] for row in machine.reported().processes]


def test_with_the_service_off_a_report_is_declined(machine):
    machine.disable("hidden")
    assert int(sh(machine, "misreport flood")) == OFF
