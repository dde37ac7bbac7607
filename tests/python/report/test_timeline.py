"""Services that were off, spans that were undone, and the tree of processes."""

import pytest

from tests.python.report.logs import ALL, Boot

pytestmark = pytest.mark.xdist_group("report")


def near(*spans):
    return [pytest.approx(span, abs=0.03) for span in spans]


def test_a_service_is_off_for_just_the_time_that_it_was(read):
    boot = Boot("processes")
    unended = boot.start(at=1)
    boot.add("services", at=4, services="processes,disk").add("disk.io", at=5, sectors=2048)
    boot.add("services", at=6, services="").add("shutdown", at=10, cause="power-off")
    reader = read(boot)
    assert reader.bands("Disk", "off") == near((0, 4), (6, 10))
    assert reader.bands("Processes", "off") == near((6, 10))
    assert reader.legend("Disk")[:2] == ["1 MiB read", "0 B written"]
    assert reader.tooltip("Disk", 2) == "disk: off"
    assert f"space {unended} from 1.000 s for ≥ 5 s" in reader.tooltip("Processes", 3)
    assert "Off for part of the time: starts and exits" in reader.text(".coverage")
    reader.page.locator(".story button", has_text="10.000 s").click()
    assert reader.view()[0] > 6
    assert reader.legend("Disk") == ["off"]


def test_services_are_unknown_until_told_if_the_start_was_missed(read):
    boot = Boot(None).add("services", at=104, services="disk").add("heartbeat", at=110)
    reader = read(boot)
    assert "Not known to be on, since the boot's start was missed" in reader.text(".coverage")
    assert "Not looked for" not in reader.text(".coverage")
    assert reader.bands("Disk", "off") == near((100, 104))
    assert reader.bands("Disk", "silent") == near((100, 110))
    assert reader.tooltip("Disk", 102).startswith("disk: not known to be on")
    assert "0.uwlog: joined a boot at seq 1000" in reader.text("#findings")
    assert reader.figures("#cost")["Memory reserved"][0] == "unknown"


def test_a_rollback_undoes_from_its_checkpoint_or_its_last_rollback(read):
    boot = Boot()
    shell = boot.run(10, 1, "sh", at=0.5)
    boot.add("checkpoint", at=1, number=1)
    first = boot.run(11, 10, "first", at=1.5)
    boot.exit(boot.run(10, 1, "usurper", replacing=shell))
    boot.exit(first, rollback=True).add("process.start", space=shell, rollback=True)
    boot.add("rollback", at=2, number=1).add("checkpoint", at=3, number=2)
    boot.exit(boot.run(11, 10, "inner", at=3.5)).add("commit", at=4, number=2)
    boot.add("rollback", at=5, number=1)
    boot.run(11, 10, "kept", at=6)
    boot.add("commit", at=7, number=1)
    reader = read(boot)
    assert reader.bands("Processes", "undone") == near((1, 2), (2, 5))
    assert reader.tree() == [
        "pid 1",
        "  sh",
        "    first [undone]",
        "    usurper [undone] [same pid]",
        "    inner [undone]",
        "    kept",
    ]


def test_a_pid_that_is_used_again_is_another_process(read):
    boot = Boot()
    old = boot.run(5, 1, "old")
    boot.exit(boot.run(6, 5, "child-of-old")).exit(old)
    boot.start()  # A fork that has pid 5, and runs no exec.
    boot.exit(boot.run(7, 5, "child-of-fork"))
    new = boot.run(5, 1, "new")
    boot.alert("guard", "refused", pid=5)
    # After vfork the parent's space is the previous one, and lives on.
    boot.add(
        "process.exec", space=boot.start(), pid=6, ppid=5, argv=["vforked"], previous_space=new
    )
    reader = read(boot)
    whole = [
        *("pid 1", "  old", "    child-of-old", "  new [alert]", "    vforked"),
        *("pid 5", "  child-of-fork", "Address spaces with no exec [1]"),
    ]
    assert reader.tree() == whole
    assert reader.search("CHILD old") == ["child-of-old"]
    assert reader.tree() == whole[:3]
    assert reader.search("pid:6") == ["child-of-old", "vforked"]
    assert reader.search("absent") == []

    reader.search("")
    reader.page.locator(".tree tbody tr").first.focus()
    for key in ("ArrowDown", "ArrowLeft", "ArrowDown", "Enter"):
        reader.page.keyboard.press(key)
    assert reader.tree()[1:3] == ["  old [1]", "  new [alert]"]
    assert f"space {new}, and {new - 1} before the exec" in reader.text(".details")


def test_a_process_is_shown_and_found_with_its_compartment(read):
    boot = Boot()
    manager = boot.run(5, 1, "manager")
    boot.add("compartment.join", compartment="<b>web", space=boot.run(6, 5, "server"), pid=6)
    boot.exit(manager)
    reader = read(boot)
    assert reader.tree()[1:] == ["  manager", "    server [in <b>web] <b>web"]
    reader.search("<b>web")
    assert len(reader.tree()) == 3


def test_a_part_of_a_log_keeps_what_the_rest_tells_of_it(read):
    boot = Boot(ALL.replace("disk,", ""))
    boot.run(2, 1, "daemon", at=1)
    boot.exit(boot.run(3, 2, "early", at=2)).alert("guard", "early")
    boot.add("checkpoint", at=4, number=1)
    boot.exit(boot.run(4, 2, "within", at=6)).alert("guard", "within")
    boot.add("rollback", at=9, number=1).exit(boot.run(4, 2, "late", at=10))
    reader = read(boot, since="2026-01-01T00:00:05Z", until=8)
    assert reader.texts(".finding .what") == ["within later rolled back"]
    assert reader.tree() == ["pid 1", "  daemon", "    within [undone]"]
    assert reader.texts(".coverage .blind") == ["Not looked for: disk requests (disk)."]
    assert "only until 8" in reader.text("header")
