"""The machine never goes, or goes on unwatched, without the log saying so."""

import pytest

from tests.boot.efi_guest import run_guest

SLOW = 9600  # At this speed the log is far behind when the machine is told to go.


@pytest.mark.parametrize(
    ("topic", "cause"),
    [
        ("reset", "reset"),
        ("keyboard-reset", "reset"),
        pytest.param("keyboard-output-reset", "reset", marks=pytest.mark.full),
        ("system-port-reset", "reset"),
        ("triple-fault", "triple-fault"),
    ],
)
def test_a_reset_waits_for_the_log_and_gives_its_cause(topic, cause):
    run = run_guest(topic, baud=SLOW)
    assert run.ending == "reset"
    assert [event.type for event in run.after("last words")] == ["stats", "shutdown"]
    assert run.events[-1].cause == cause


def test_sleep_is_withheld_and_power_off_is_not():
    run = run_guest("suspend", baud=SLOW)
    assert run.results == {
        "suspend.wakes": "yes",
        "suspend.status-clears": "yes",
        "cpuid.names-underwatch": "yes",
    }
    assert [alert.kind for alert in run.of_type("alert")] == ["sleep-withheld"]
    assert [event.type for event in run.after("end")] == ["stats", "shutdown"]
    assert (run.ending, run.events[-1].cause) == ("power-off", "power-off")
