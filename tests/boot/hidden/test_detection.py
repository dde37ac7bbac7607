"""That something is hidden, and that nothing is, with no knowledge of the guest's kernel."""

import statistics

import pytest

from tests.boot.guest import sh
from tests.boot.hidden.scene import IDLE, Scene, watched_machine

PAPERS_THRESHOLD = 2e-6
full = pytest.mark.full


def seconds_to_detect(machine, rate, lead):
    """The window is full of clean censuses by the time that the process is hidden."""
    scene = Scene(machine)
    scene.churn(rate)
    scene.wait(lead)
    assert scene.alarms == []
    (hidden,) = scene.start("hidden", **IDLE)
    assert scene.wait(60, lambda: scene.alarms)
    (alarm,) = scene.alarms
    assert (alarm.type, alarm.count) == ("hidden.detected", 1)
    assert alarm.p_value < PAPERS_THRESHOLD
    starts = [event for event in scene.of_type("process.start") if event.time > hidden.born]
    assert len(starts) / (scene.now - hidden.born) >= rate / 2
    return alarm.time - hidden.born


@pytest.mark.xdist_group("hidden")
def test_one_idle_process_is_detected_within_a_minute(machine):
    assert seconds_to_detect(machine, rate=10, lead=5) < 60


@full
@pytest.mark.parametrize("rate", [0, 1, 10, 100])
def test_it_is_detected_within_a_minute_at_any_rate_of_starts(rate):
    with watched_machine() as machine:
        times = [seconds_to_detect(machine, rate, lead) for lead in (0, 15, 45)]
    print(f"\n{rate} starts a second: detected after", *(f"{time:.0f}" for time in times), "s")
    assert max(times) < 60


@full
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("seconds", "rate", "options"),
    [(3600, 5, {}), (120, 100, {"enable": "hidden,names", "kernel": "6.12"})],
)
def test_nothing_is_found_where_nothing_is_hidden(seconds, rate, options):
    with watched_machine(cpus=2, **options) as machine:
        scene = Scene(machine, filtered=False)
        scene.churn(rate, "zoo")
        scene.wait(seconds)
        looks = 40 + 1500 // rate  # For 150 starts at least, of which one in seven is a vfork.
        states = sh(machine, f"for i in $(seq {looks}); do ps -o stat; usleep 100000; done").split()
        assert {"Z", "D", "S", "I"} <= {state[0] for state in states}
    differences = [census.spaces - census.processes for census in scene.of_type("census")]
    print(
        f"\n{len(differences)} censuses:",
        *(f"{differences.count(value)} of {value:+}," for value in sorted(set(differences))),
    )
    assert len(differences) > seconds * 0.8
    assert len(scene.of_type("process.start")) > seconds * rate / 2
    assert scene.alarms == []
    assert statistics.median(differences) == 0, "a bias would mask a hidden process"
