"""The guest's CPU behaves as the bare one does, and as the manual says."""

import functools
import itertools
import struct

import pytest

from tests.boot import cpu_rules as rules
from tests.boot.efi_guest import TSC_HZ, guest_machine, run_guest
from tests.boot.guest import of_type

pytestmark = pytest.mark.xdist_group("cpu")

TOPICS = (
    "firmware cpuid startup control-registers instructions msrs mtrrs delivery skipping debugging "
    "stores port-strings nmis addresses bar-moves time x2apic"
)
USUAL, NEWER = "corei7_skylake_x", "sapphire_rapids"
MEMORY = 3200  # MiB, of which 128 lie above 4 GiB.


@functools.cache
def both_runs(model, topics=TOPICS):
    options = {"cpu_model": model, "memory": MEMORY}
    return [run_guest(topics, native=native, **options) for native in (True, False)]


def both_results(name, *how):
    return tuple(run[name] for run in both_runs(*how))


@pytest.fixture(params=[USUAL, pytest.param(NEWER, marks=pytest.mark.full)])
def model(request):
    return request.param


@pytest.fixture
def watched():
    return both_runs(USUAL)[1]


@pytest.mark.parametrize(("name", "value"), rules.ON_EVERY_MODEL.items(), ids=rules.ON_EVERY_MODEL)
def test_the_guest_sees_what_the_bare_cpu_does(model, name, value):
    assert both_results(name, model) == (value, value)


@pytest.mark.parametrize("name", rules.ON_NEWER_MODELS)
def test_what_a_newer_cpu_offers_works(name):
    value = rules.ON_NEWER_MODELS[name]
    assert both_results(name, NEWER, "cpuid instructions") == (value, value)


@pytest.mark.parametrize("name", rules.DIFFERENT_BY_DESIGN)
def test_the_guest_is_refused_what_it_was_not_offered(model, name):
    assert both_results(name, model) == rules.DIFFERENT_BY_DESIGN[name]


def test_every_result_of_the_guest_has_a_rule(watched):
    ruled = rules.ON_EVERY_MODEL | rules.ON_NEWER_MODELS | rules.DIFFERENT_BY_DESIGN
    unruled = {name for name in watched.results.keys() - ruled if not name.startswith("leaf.")}
    assert unruled == {"delivery.root"}


def test_cpuid_differs_only_in_the_listed_bits(model):
    native, watched = both_runs(model)
    names = [name.removeprefix("leaf.") for name in native.results if name.startswith("leaf.")]
    assert rules.HIDDEN_BITS.keys() <= set(names)
    for name in names:
        if not name.startswith("4000"):
            hidden = sum(1 << bit for bit in rules.HIDDEN_BITS.get(name, ()))
            added = sum(1 << bit for bit in rules.ADDED_BITS.get(name, ()))
            assert watched[f"leaf.{name}"] == native[f"leaf.{name}"] & ~hidden | added, name


def test_the_hypervisor_leaves_are_ours_and_not_the_machines():
    def leaf(run, number):
        return struct.pack("<4I", *(run[f"leaf.{number:X}.0.e{name}x"] for name in "abcd"))

    native, watched = both_runs(USUAL)
    assert leaf(watched, 0x40000000) == struct.pack("<I12s", 0x40000000, b"Underwatch")
    for number in (0x40000001, 0x40000100):
        assert any(leaf(native, number))
        assert not any(leaf(watched, number))


def test_the_stack_of_the_delivery_tests_was_watched(watched):
    """Only a write that exits can end a space."""
    root = hex(watched["delivery.root"])
    ours = [event.type for event in watched.events if event.get("root") == root]
    assert ours == ["process.start", "process.exit"]


def test_nmis_and_restarts_went_through_the_hypervisor(watched):
    exits = watched.of_type("stats")[-1].exits
    assert min(exits["init"], exits["startup"]) >= 400
    assert exits["nmi_window"] >= 9000
    assert len(watched.of_type("process.exit")) > 6000


def test_ram_above_4_gib_is_within_the_hypervisors_reach(watched):
    assert watched.mark("from above 4 GiB")
    assert hex(4 << 30) in [event.root for event in watched.of_type("process.exit")]


def test_moving_an_mtrr_does_not_drain_the_pool(watched):
    def pool_used(text):
        earlier = watched.events[: watched.events.index(watched.mark(text))]
        return of_type(earlier, "stats")[-1].pool_used

    # The range's last place still needs a table at each of two levels.
    assert pool_used("after the moves") - pool_used("before the moves") == 2 * 4096


def test_the_guest_sets_its_own_clock_but_not_that_of_events(watched):
    start, forward, back, restored = (
        watched.mark(f"clock {how}") for how in ("as it was", "forward", "back", "restored")
    )
    assert (forward.tsc - start.tsc) / TSC_HZ == pytest.approx(1000, abs=1)
    assert back.tsc < TSC_HZ / 100
    assert 0 < 2**64 - watched.mark("clock at its end").tsc < TSC_HZ
    elapsed = (restored.tsc - start.tsc) / TSC_HZ
    assert restored.time - start.time == pytest.approx(elapsed, rel=0.01)
    times = [event.time for event in watched.events]
    assert times == sorted(times)


def test_none_of_it_raises_an_alert_or_loses_an_event(model):
    watched = both_runs(model)[1]
    assert watched.of_type("alert", "lost") == []
    assert [event.seq for event in watched.events] == list(range(len(watched.events)))


def test_time_goes_on_past_72_minutes():
    run = run_guest("long-sleep")
    asleep, awake = run.mark("asleep"), run.mark("awake")
    assert (awake.tsc - asleep.tsc) / TSC_HZ == pytest.approx(73 * 60, abs=0.1)
    assert awake.time - asleep.time == pytest.approx(73 * 60, rel=0.001)
    beats = [beat.time for beat in run.of_type("heartbeat")]
    assert beats[-1] > awake.time - 1.2
    assert all(0.8 < after - before < 1.2 for before, after in itertools.pairwise(beats))


@pytest.mark.full
def test_no_endless_loop_stops_the_heartbeat():
    """Each loop ends at the next mark, and the last one never."""
    events = {}
    with guest_machine("endless-loops") as machine:
        for event in machine.follow():
            if event.type == "mark":
                during = events[event.text] = [event]
            elif event.type == "heartbeat" and events:
                during.append(event)
                if "cli; jmp ." in events and event.time > during[0].time + 0.1:
                    break
    assert list(events) == ["#DB", "#AC", "cli; jmp ."]
    assert all(len(during) > 1 for during in events.values())
    first, second, third = (during[0].exits for during in events.values())
    assert min(second - first, third - second) > 100_000, "the exceptions did not loop"
