"""The test guest sets, spoils and compares all that a rollback restores: see its Rollback.c."""

import enum
import itertools
import struct
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from tests.boot.checkpoints.rig import commit
from tests.boot.efi_guest import TIMEOUT, TSC_HZ, guest_machine, results_in
from tests.boot.guest import of_type
from tests.python.orders.peer import eventually
from underwatch import OrderError

pytestmark = pytest.mark.bochs  # It drives IDE, and times by instructions.

Verb = enum.IntEnum("Verb", "CHECK SPOIL GO_ON")
Ending = enum.IntEnum(
    "Ending",
    "SPIN TRIPLE_FAULT TRIPLE_FAULT_ON_OTHER CHIPSET KEYBOARD KEYBOARD_OUTPUT SYSTEM_PORT INIT",
    start=0,
)
Extra = enum.IntFlag(
    "Extra", "X2APIC APIC_OFF OTHER_CPU_STOPPED ABANDONED_READ DISK_IN_RESET NMI_SHOWER APIC_MOVED"
)

SPOILINGS = {
    Ending.SPIN: Extra.APIC_MOVED | Extra.ABANDONED_READ,
    Ending.TRIPLE_FAULT: Extra.APIC_MOVED | Extra.OTHER_CPU_STOPPED,
    Ending.TRIPLE_FAULT_ON_OTHER: Extra.APIC_MOVED | Extra.DISK_IN_RESET,
    Ending.CHIPSET: Extra.NMI_SHOWER,
    Ending.KEYBOARD: Extra.OTHER_CPU_STOPPED | Extra.NMI_SHOWER,
    Ending.KEYBOARD_OUTPUT: Extra.X2APIC,
    Ending.SYSTEM_PORT: Extra.APIC_OFF | Extra.ABANDONED_READ | Extra.DISK_IN_RESET,
    Ending.INIT: Extra.APIC_MOVED,
}
LATE_STARTS = [Extra.APIC_MOVED, Extra.APIC_OFF, Extra.X2APIC | Extra.OTHER_CPU_STOPPED]

MODELS = {
    "skylake": ("state", {}),
    "sapphire-rapids": ("state:modern", {"cpu_model": "sapphire_rapids"}),
}
EVERYWHERE = {"ymm", "star", "tsc-aux", "sysenter-eip", "pat", "mtrr-mask", "tsc-adjust"}
MODERN = {"zmm-16-to-31", "pkru", "xss", "user-cet", "supervisor-cet", "shadow-stack-table"}

PENDING = [0x2A, 0x51, 0xE3]
APIC_TIMER, ISA_LINE, HPET_ONCE, HPET_PERIODIC = 0x60, 0x65, 0x70, 0x71
POOL = 68  # MiB. What is above 64 goes into annexes.
TREASURE_PAGES = 64


class Driver:
    def __init__(self, machine):
        self.machine = machine
        self._serials = itertools.count(1)

    def _await(self, line):
        found = self.machine.wait_for_console(rf"result: (?:{line}|crash .*)\r?\n", timeout=60)
        assert "crash" not in found[0]
        return found

    def reach(self, topic):
        self._mailbox = int(self._await(rf"ready\.{topic} (\w+)")[1], 16)

    def tell(self, verb, ending=Ending.SPIN, extras=0):
        """Returns what the guest reports for it."""
        start, serial = len(self.machine.console), next(self._serials)
        self.machine.physical.write(
            self._mailbox, struct.pack("<BBBxI", verb, ending, extras, serial)
        )
        if verb != Verb.GO_ON:
            self._await(f"done {serial}")
        return results_in(self.machine.console[start:])

    @contextmanager
    def topic(self, name):
        self.reach(name)
        with self.machine.checkpoint() as checkpoint:
            yield checkpoint
        self.tell(Verb.GO_ON)

    def next_event(self, type, start):
        def found():
            return of_type(self.machine.events[start:], type)

        eventually(found)
        return found()[0]


def stay_in_service(driver):
    driver.reach("in-service")
    with pytest.raises(OrderError) as refusal:
        driver.machine.checkpoint()
    still_open = driver.machine.checkpoints().open
    driver.tell(Verb.GO_ON)
    return SimpleNamespace(outcome=refusal.value.outcome, open=still_open)


def raid_annexes(driver):
    with driver.topic("annexes") as checkpoint:
        spoilt = driver.tell(Verb.SPOIL)
        pages = checkpoint.rollback().pages
        return SimpleNamespace(spoilt=spoilt, pages=pages, checked=driver.tell(Verb.CHECK))


def start_late(driver):
    rounds = {}
    with driver.topic("unstarted") as checkpoint:
        with pytest.raises(OrderError) as refusal:
            checkpoint.registers(1)
        for extras in LATE_STARTS:
            spoilt = driver.tell(Verb.SPOIL, extras=extras)
            checkpoint.rollback()
            rounds[extras] = SimpleNamespace(spoilt=spoilt, checked=driver.tell(Verb.CHECK))
            checkpoint.rollback()
    return SimpleNamespace(outcome=refusal.value.outcome, rounds=rounds)


def spoil(driver, ending):
    start = len(driver.machine.events)
    spoilt = driver.tell(Verb.SPOIL, ending, SPOILINGS[ending])
    pause = None if ending == Ending.SPIN else driver.next_event("pause", start)
    return SimpleNamespace(spoilt=spoilt, pause=pause, impasse=driver.machine.checkpoints().impasse)


def spoil_and_check(driver, checkpoint, ending):
    found = spoil(driver, ending)
    start = len(driver.machine.events)
    checkpoint.rollback()
    rollback = driver.next_event("rollback", start)
    found.checked = driver.tell(Verb.CHECK)
    found.seconds_awake = driver.next_event("mark", rollback.seq).time - rollback.time
    checkpoint.rollback()
    return found


def model(name, *marks):
    return pytest.param(name, marks=[pytest.mark.xdist_group(f"state {name}"), *marks])


@pytest.fixture(
    scope="module", params=[model("skylake"), model("sapphire-rapids", pytest.mark.full)]
)
def run(request, tmp_path_factory):
    disk = tmp_path_factory.mktemp("state") / "disk.img"
    disk.write_bytes(b"".join(place.to_bytes(8, "little") for place in range(0, 1 << 20, 8)))
    last, options = MODELS[request.param]
    topics = ["in-service", "annexes", "unstarted", last]
    with guest_machine(*topics, disk=disk, memory=256, pool=POOL, **options) as machine:
        driver = Driver(machine)
        run = SimpleNamespace(is_modern=bool(options), in_service=stay_in_service(driver))
        run.annexes = raid_annexes(driver)
        run.unstarted = start_late(driver)

        driver.reach("state")
        run.reads = set(named(results_in(machine.console), "reads"))
        run.after_init = named(results_in(machine.console), "after-init")
        checkpoint = machine.checkpoint()
        run.registers = [checkpoint.registers(cpu) for cpu in range(2)]
        run.rounds = {ending: spoil_and_check(driver, checkpoint, ending) for ending in Ending}

        spoil(driver, Ending.TRIPLE_FAULT)
        commit(machine)
        run.ending = machine.wait(TIMEOUT)
    run.events = machine.events
    return run


@pytest.fixture(params=Ending, ids=lambda ending: ending.name.lower())
def ending(request):
    return request.param


@pytest.fixture
def checked(run, ending):
    return run.rounds[ending].checked


def named(results, kind):
    prefix = f"{kind}."
    return {
        name.removeprefix(prefix): value
        for name, value in results.items()
        if name.startswith(prefix)
    }


def test_the_guest_tries_what_its_cpu_has(run):
    assert run.reads >= EVERYWHERE | (MODERN if run.is_modern else set())
    five_levels = 1 << 12
    assert bool(run.registers[1]["cr4"] & five_levels) == run.is_modern


def test_a_spoiling_changes_every_reading(run, ending):
    """The APIC's mode is spoilt after the guest has looked."""
    spoilt = run.rounds[ending].spoilt
    assert set(named(spoilt, "same")) == {"0.apic-base", "1.apic-base"}
    assert spoilt["disk.spoilt"] == 0
    assert (spoilt.get("showers") == "yes") == (Extra.NMI_SHOWER in SPOILINGS[ending])


def test_a_reset_is_withheld(run, ending):
    found = run.rounds[ending]
    if ending == Ending.SPIN:
        assert found.impasse is None
    else:
        cpu = int(ending == Ending.TRIPLE_FAULT_ON_OTHER)
        assert (found.impasse, found.pause.cause, found.pause.by_cpu) == ("reset", "reset", cpu)


def test_every_register_comes_back(checked):
    assert named(checked, "differs") == {}
    assert named(checked, "wrong-registers") == {"0": 0, "1": 0}


def test_each_interrupt_arrives_once_and_none_that_was_undone(checked):
    """A rollback raises each unmasked ISA line once, in case that its edge was undone."""
    once = [*PENDING, APIC_TIMER]
    assert named(checked, "arrived") == {
        **{f"0.{vector:02X}": 1 for vector in [*once, ISA_LINE, HPET_ONCE]},
        f"0.{HPET_PERIODIC:02X}": 2,
        **{f"1.{vector:02X}": 1 for vector in once},
    }


def test_a_pending_nmi_waits_for_its_iret_and_none_that_was_undone_arrives(checked):
    assert (checked["early-nmis"], checked["nmis.0"], checked["nmis.1"]) == (0, 1, 0)


def test_the_apic_timers_fire_on_time(checked):
    """In microseconds. One that counts runs on through a pause, and so is early by the TSC."""
    assert 0 <= int(checked["timer.0"]) < 1000
    assert -20_000 < int(checked["timer.1"]) < 1000


def test_the_clocks_agree_and_carry_on_from_the_checkpoint(run, ending, checked):
    assert abs(int(checked["drift.hpet"])) < 100
    assert abs(int(checked["drift.acpi"])) < 100
    seconds = (checked["tsc"] - run.registers[0]["tsc"]) / TSC_HZ
    assert seconds == pytest.approx(run.rounds[ending].seconds_awake, abs=0.005)


def test_the_disk_goes_on_with_a_half_written_command(checked):
    assert named(checked, "disk") == {"finishes-the-command": "yes", "works": "yes"}


def test_a_commit_lets_a_withheld_reset_happen(run):
    last = of_type(run.events, "rollback", "commit", "shutdown")[-2:]
    assert [event.type for event in last] == ["commit", "shutdown"]
    assert (run.ending, last[1].cause) == ("reset", "triple-fault")


def test_no_checkpoint_is_taken_while_an_interrupt_stays_in_service(run):
    assert (run.in_service.outcome, run.in_service.open) == ("not_quiet", [])


def test_an_init_resets_the_apic_and_leaves_the_msrs(run):
    """Intel SDM volume 3, sections 11.1 and 12.4.7."""
    zeros = ["pending", "in-service", "priority", "logical-id", "destination", "divider"]
    masked = ["timer", "thermal", "counters", "pin-0", "pin-1", "error"]
    wanted = {
        **{f"apic-{name}": 0 for name in zeros},
        **{f"apic-{name}": 0x10000 for name in masked},
        "apic-format": 0xFFFFFFFF,
        "apic-spurious": 0xFF,
        "tsc-aux": 0x1231,
    }
    assert {name: run.after_init[name] for name in wanted} == wanted


def test_an_unstarted_cpu_has_no_registers_to_show(run):
    assert run.unstarted.outcome == "not_started"


@pytest.mark.parametrize("extras", LATE_STARTS, ids=lambda extras: extras.name.lower())
def test_a_cpu_that_was_started_since_waits_again_with_what_an_init_leaves(run, extras):
    found = run.unstarted.rounds[extras]
    assert (found.spoilt["starts"], found.checked["starts"]) == ("yes", "yes")
    assert named(found.checked, "differs") == {}


def test_the_annexes_read_as_zeros_and_keep_their_saved_pages(run):
    boot, raid = run.events[0], run.annexes
    found = named(raid.spoilt, "annex")
    assert boot.annexed > 0
    assert set(found.values()) == {0}
    assert {int(start, 16) for start in found} > {int(boot.reserved_base, 16)}
    assert raid.pages >= TREASURE_PAGES
    assert (raid.spoilt["treasure"], raid.checked["treasure"]) == ("no", "yes")
    assert "hypervisor-memory" in {alert.kind for alert in of_type(run.events, "alert")}
