"""On AMD-V too, the guest's CPU behaves as the bare one does, and as the manual says."""

import functools

import pytest

from tests.boot import cpu_rules as rules
from tests.boot.efi_guest import guest_machine, run_guest
from underwatch import MachineError

pytestmark = pytest.mark.xdist_group("amd")

QEMU = {"emulator": "qemu", "cpu_model": "max,la57=off", "strict_msrs": False}
ONE_CPU = "firmware cpuid instructions msrs delivery skipping debugging stores port-strings"
TWO_CPUS = "patient startup nmis"

# QEMU lets these pass. The hypervisor carries them out itself, and so the manual holds.
CHECKED_BY_US = {
    **rules.each("msr.bad-", rules.GP, "efer pat"),
    **rules.each("msr.", rules.GP, "read-outer-hypervisor write-outer-hypervisor read-vmx-basic"),
}
DIFFERENT_BY_DESIGN = {
    "cpuid.names-underwatch": "yes",
    "runs.monitor": "absent",
    "microcode.unmapped-update": rules.GP,
}
HIDDEN_BITS = {
    "1.0.ecx": {3: "MONITOR"},
    "80000001.0.ecx": {2: "SVM"},
}

# QEMU has no INT1, and no faults for unknown MSRs, misalignment or general detect.
BEYOND_QEMU = {
    *("delivery.int1", "debug.int1", "debug.general-detect"),
    *("delivery.injected-fault", "alignment.misaligned"),
}


@functools.cache
def run(topics, native=False):
    return run_guest(topics, native=native, **QEMU)


def test_the_guest_sees_what_the_bare_cpu_does():
    def facts(results):
        return {
            name: value
            for name, value in results.items()
            if not name.startswith("leaf.") and name != "delivery.root"
        }

    expected = facts(run(ONE_CPU, native=True).results) | CHECKED_BY_US | DIFFERENT_BY_DESIGN
    assert facts(run(ONE_CPU).results) == expected


@pytest.mark.parametrize("name", sorted((rules.DELIVERY | rules.DEBUGGING).keys() - BEYOND_QEMU))
def test_steps_and_events_on_watched_pages_follow_the_manual(name):
    assert run(ONE_CPU)[name] == rules.ON_EVERY_MODEL[name]


def test_cpuid_differs_only_in_the_listed_bits():
    native, watched = run(ONE_CPU, native=True), run(ONE_CPU)
    names = [name.removeprefix("leaf.") for name in native.results if name.startswith("leaf.")]
    assert HIDDEN_BITS.keys() <= set(names)
    for name in names:
        if not name.startswith("4000"):
            hidden = sum(1 << bit for bit in HIDDEN_BITS.get(name, ()))
            assert watched[f"leaf.{name}"] == native[f"leaf.{name}"] & ~hidden, name


def test_none_of_it_raises_an_alert_or_loses_an_event():
    assert run(ONE_CPU).of_type("alert", "lost") == []


@pytest.mark.full
def test_cpus_start_and_take_each_nmi_once():
    expected = {
        name: value
        for name, value in (rules.STARTUP | rules.NMIS).items()
        # The guest gives the other CPU too little time to halt again, on the bare machine too.
        if not name.startswith("x2apic.") and name != "nmi.ends-the-halt"
    }
    # On one thread, each NMI would wait for the end of a turn of the CPU that loops.
    watched = run_guest(TWO_CPUS, accel="threads", **QEMU)
    assert {name: watched[name] for name in expected} == expected
    exits = watched.of_type("stats")[-1].exits
    assert min(exits["init"], exits["startup"]) >= 400


@pytest.mark.full
def test_a_machine_whose_hpet_sends_no_messages_is_refused():
    machine = guest_machine("greet", qemu_arguments=["-global", "hpet.msi=off"], **QEMU)
    with pytest.raises(MachineError, match="needs an HPET that sends messages"), machine:
        machine.wait()
