"""The machine never goes, or goes on unwatched, without the log saying so."""

import pytest

from tests.boot.efi_guest import run_guest
from tests.boot.guest import catch_up, of_type, sh
from underwatch import Machine

SLOW = 9600  # At this speed the log is far behind when the machine is told to go.


@pytest.fixture(params=["bochs", pytest.param("qemu", marks=pytest.mark.full)])
def emulator(request):
    return request.param


@pytest.mark.parametrize(
    ("topic", "cause"),
    [
        ("reset", "reset"),
        ("keyboard-reset", "reset"),
        pytest.param("keyboard-output-reset", "reset", marks=pytest.mark.full),
        ("system-port-reset", "reset"),
        ("wide-reset:63", "reset"),
        pytest.param("wide-reset:91", "reset", marks=pytest.mark.full),
        pytest.param("wide-reset:cf8", "reset", marks=pytest.mark.full),
        ("triple-fault", "triple-fault"),
    ],
)
def test_a_reset_waits_for_the_log_and_gives_its_cause(emulator, topic, cause):
    run = run_guest(topic, emulator=emulator, baud=SLOW)
    assert run.ending == "reset"
    assert [event.type for event in run.after("last words")] == ["stats", "shutdown"]
    assert run.events[-1].cause == cause


def test_sleep_is_withheld_and_power_off_is_not(emulator):
    run = run_guest("suspend", emulator=emulator, baud=SLOW)
    assert run.results == {
        "suspend.wakes": "yes",
        "suspend.status-clears": "yes",
        "cpuid.names-underwatch": "yes",
    }
    assert [alert.kind for alert in run.of_type("alert")] == ["sleep-withheld"]
    assert [event.type for event in run.after("end")] == ["stats", "shutdown"]
    assert (run.ending, run.events[-1].cause) == ("power-off", "power-off")


@pytest.mark.full
@pytest.mark.parametrize(("iommu", "controller"), [("intel", "ahci"), ("amd", "nvme")])
def test_linux_sleeps_reboots_and_powers_off_in_qemu_and_is_never_unwatched(iommu, controller):
    options = {"iommu": iommu, "controller": controller, "cpus": 2, "restart": True}
    with Machine(emulator="qemu", timeout=600, **options) as machine:
        sh(machine, "echo deep > /sys/power/mem_sleep; echo mem > /sys/power/state")
        assert "Waking up from system sleep state S3" in sh(machine, "dmesg")
        for cpu in range(2):
            sh(machine, f"taskset {1 << cpu} uw mark awake")
            machine.wait_for("mark", text="awake", cpu=cpu)
        sh(machine, "echo kept > /note")
        machine.reboot()
        assert sh(machine, "cat /note") == "kept\n"
        catch_up(machine)
    first, second = of_type(machine.events, "boot")
    assert first.iommu == second.iommu != "none"
    assert [end.cause for end in of_type(machine.events, "shutdown")] == ["reset", "power-off"]
    assert [alert.kind for alert in of_type(machine.events, "alert")] == [
        "sleep-withheld",
        "reboot",
    ]
