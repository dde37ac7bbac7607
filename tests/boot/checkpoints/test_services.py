"""The other services stay right across a rollback."""

import pytest

from tests.boot.checkpoints import rig
from tests.boot.disk.images import Partition, data_blocks_of
from tests.boot.disk.truth import pages_of
from tests.boot.guest import catch_up, of_type, sh

pytestmark = pytest.mark.xdist_group("checkpoints")


def since(machine, mark):
    catch_up(machine)
    return [event for event in machine.events if event.seq > mark.seq]


def start(machine, command):
    return int(sh(machine, f"{command} > /dev/null & sleep 0.1; echo $!"))


def listed(machine):
    return {row["pid"]: row for row in machine.ps(names=True) if row.get("space")}


def test_the_process_list_returns_and_the_log_says_so(machine):
    machine.enable("names")
    old = start(machine, "sleep 1000000")
    before, begin = listed(machine), catch_up(machine)
    with machine.checkpoint():
        sh(machine, f"kill {old}")
        new = start(machine, "tail -f /dev/null")
        during = listed(machine)
        assert during.keys() ^ before.keys() == {old, new}
    after = listed(machine)
    assert {pid: (row["space"], row["name"]) for pid, row in after.items()} == {
        pid: (row["space"], row["name"]) for pid, row in before.items()
    }
    sh(machine, f"kill {old}; /bin/echo after")
    events = since(machine, begin)
    machine.disable("names", "probes")

    def story(space):
        own = [
            event
            for event in of_type(events, "process.start", "process.exit")
            if event.space == space
        ]
        return [(event.type, event.get("rollback", False)) for event in own]

    assert story(during[new]["space"]) == [("process.start", False), ("process.exit", True)]
    assert story(before[old]["space"]) == [
        ("process.exit", False),
        ("process.start", True),
        ("process.exit", False),
    ]
    assert ["/bin/echo", "after"] in [event.argv for event in of_type(events, "process.exec")]
    fresh = [event.space for event in of_type(events, "process.start") if "rollback" not in event]
    assert fresh == sorted(set(fresh))


def test_a_breakpoint_follows_the_kernels_text_back(machine):
    """The kernel patches the entry for a kprobe, and the copy that hides the trap must follow."""
    tracing = (
        "mount -t tracefs none /sys/kernel/tracing 2> /dev/null || true; cd /sys/kernel/tracing"
    )
    call = "hostname guest"
    with machine.debugger() as debugger:
        place = machine.kernel().symbols["__x64_sys_sethostname"]
        counter, text = (
            debugger.breakpoint(place, pause=False),
            machine.kernel().memory.read(place, 16),
        )
        with machine.checkpoint():
            probe = (
                "echo p:own __x64_sys_sethostname+5 > kprobe_events; echo 1 > events/kprobes/enable"
            )
            assert sh(machine, f"{tracing}; {probe}; {call}; grep -c own: trace") == "1\n"
            assert machine.kernel().memory.read(place, 16) != text
        sh(machine, f"{call}; {call}")
        assert machine.kernel().memory.read(place, 16) == text
        assert counter.hits == 3
    machine.disable("probes")
    assert rig.complaints(machine) == []


def test_disk_locations_return(machine, image):
    drop = "echo 1 > /proc/sys/vm/drop_caches"
    free = int(sh(machine, f"sync; {drop}; grep MemAvailable /proc/meminfo").split()[1]) >> 10
    reuse = f"{drop}; pages allocate - {min(170, free - 8)} 0"
    sh(machine, f"pages write /mnt/old 1 1; pages write /mnt/new 1 1; sync; {drop}")
    machine.enable("cache", "disk")  # So only a read can give a frame one of their sectors.
    sh(machine, "cat /mnt/old > /dev/null")
    sectors = {
        name: {8 * block for block in data_blocks_of(image, Partition("", 0, 0, 0), name)}
        for name in ("old", "new")
    }

    def evicted_by(script):
        begin = catch_up(machine)
        sh(machine, script)
        found = {sector for _, sector in pages_of(since(machine, begin), "cache.evict")}
        return {name: len(own & found) for name, own in sectors.items()}

    with machine.checkpoint():
        during = evicted_by(f"{reuse}; cat /mnt/new > /dev/null")
    after = evicted_by(reuse)
    machine.disable("cache", "disk")
    sh(machine, "rm /mnt/old /mnt/new")
    assert during["old"] > 230
    assert after["old"] > 230
    assert after["new"] == 0


@pytest.mark.full
def test_a_hidden_process_is_found_again_and_one_that_was_undone_is_not(tmp_path):
    hide = "sleep 1000000 & mount -t tmpfs none /proc/$!; echo $!"

    def found(machine):
        sh(machine, "sleep 40")
        catch_up(machine)
        return {event.get("pid") for event in machine.hidden()} - {None}

    with rig.booted(rig.make_disk(tmp_path), enable="hidden,names") as machine:
        first = int(sh(machine, hide))
        with machine.checkpoint():
            second = int(sh(machine, f"kill {first}; {hide}"))
            assert found(machine) == {second}
        assert found(machine) == {first}
        assert rig.alerts(machine) == []
