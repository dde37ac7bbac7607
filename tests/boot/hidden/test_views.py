"""With `names` on, a hidden process is named at once, however it hides and however idle it is."""

import pytest

from tests.boot.guest import BUILD, PROGRAMS, sh
from tests.boot.hidden.scene import IDLE, Scene, watched_machine
from tests.boot.linux.truth import task_address
from tests.boot.linux.unlink import unlink_task

DEMO = BUILD.parent / "scripts/demo-hidden.sh"
LIMIT = 5  # Guest seconds.

WAYS = {"filter": ["report"], "mount": ["report"], "unlink": ["tasks"], "both": ["tasks", "report"]}


def hide(scene, way):
    """Returns the process, and a time at which it was not yet hidden."""
    machine = scene.machine
    (worker,) = scene.start("hidden" if way in ("filter", "both") else "worker", **IDLE)
    if way == "filter":
        return worker, worker.born
    if way == "mount":
        scene.wait(4)
        assert scene.alarms == []
        sh(machine, f"uw mark hiding; mount -t tmpfs none /proc/{worker.pid}")
        scene.catch_up()
        return worker, next(mark.time for mark in scene.of_type("mark") if mark.text == "hiding")
    unlink_task(machine, worker.pid)
    scene.catch_up()
    return worker, scene.of_type("resume")[-1].time


def check(machine, way):
    scene = Scene(machine)
    scene.start("innocent", 2, **IDLE)
    worker, since = hide(scene, way)
    scene.wait(2 * LIMIT)
    found = scene.of_type("hidden.identified")[-1]
    assert scene.identified == {worker.space}
    assert (found.pid, found.exe, found.uid) == (worker.pid, f"{PROGRAMS}/crowd", 0)
    assert found.name == ("hidden" if way in ("filter", "both") else "worker")
    assert (found.method, found.source) == ("cross-view", "guest kernel")
    assert found.missing_from == WAYS[way]
    assert found.time - since <= LIMIT
    assert [row["pid"] for row in machine.ps() if row["hidden"]] == [worker.pid]
    print(f"\n{way}: named after {found.time - since:.1f} s")

    machine.kill(space=found.space)
    assert [each for each in machine.hidden() if each.type == "hidden.identified"] == []


@pytest.fixture(scope="module")
def named(machine):
    machine.enable("names")
    yield machine
    machine.disable("names", "probes")


@pytest.mark.xdist_group("hidden")
@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_hiding_is_named_within_five_seconds(named, way):
    check(named, way)


@pytest.mark.xdist_group("hidden")
def test_a_process_that_shows_again_is_no_longer_hidden(named):
    scene = Scene(named)
    worker, _ = hide(scene, "mount")
    assert scene.wait(LIMIT, named.hidden)
    sh(named, f"umount /proc/{worker.pid}; sleep 3")
    scene.catch_up()
    assert named.hidden() == []


@pytest.mark.xdist_group("hidden")
def test_the_demo_shows_what_its_captions_say(named):
    scene = Scene(named, filtered=False)
    assert "shows 0 processes" in named.exec(["sh", "-c", DEMO.read_text()], check=True).text
    scene.catch_up()
    found, counted = scene.alarms
    assert (found.exe, counted.type, counted.count) == ("/tmp/.cache/sleep", "hidden.detected", 1)


@pytest.mark.xdist_group("hidden")
def test_a_list_of_tasks_with_no_end_is_an_alert(named):
    scene = Scene(named, filtered=False)
    (worker,) = scene.start("worker", **IDLE)
    scene.start("later", **IDLE)  # So that no process that comes or goes touches the link.
    kernel = named.kernel()
    link = task_address(named, worker.pid) + kernel.types.offset("task_struct", "tasks")
    following = kernel.memory.read(link, 8)
    kernel.memory.write(link, link.to_bytes(8, "little"))
    scene.wait(2 * LIMIT, lambda: scene.alarms)
    kernel.memory.write(link, following)
    assert [alarm.kind for alarm in scene.alarms] == ["task-list"]


@pytest.mark.xdist_group("hidden")
def test_an_unlinked_task_is_named_with_the_reporter_dead(named):
    scene = Scene(named, filtered=False)
    sh(named, "killall uw")
    worker, since = hide(scene, "unlink")
    assert scene.wait(2 * LIMIT, lambda: scene.identified)
    (found,) = scene.of_type("hidden.identified")  # It lives on, and must not hold up the stop.
    assert (found.pid, found.missing_from) == (worker.pid, ["tasks"])
    assert found.time - since <= LIMIT


@pytest.mark.full
def test_the_same_on_the_newer_kernel_from_its_boot():
    options = {"kernel": "6.12", "cpu_model": "sapphire_rapids"}
    with watched_machine("hidden,names", **options) as machine:
        pid = sh(machine, "sleep 1000 & mount -t tmpfs none /proc/$!; echo $!; sleep 5")
        found = machine.wait_for("hidden.identified", timeout=60)
        assert (found.pid, found.name) == (int(pid), "sleep")
        for way in WAYS:
            check(machine, way)
