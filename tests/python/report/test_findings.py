"""What a report opens with."""

import pytest

from tests.python.report.logs import CLOCK, Boot

pytestmark = pytest.mark.xdist_group("report")


def test_a_quiet_log_says_so_and_what_was_not_looked_for(read):
    boot = Boot("processes")
    boot.exit(boot.start(at=1), at=2)
    reader = read(boot)
    assert reader.text(".verdict") == "Nothing was found. No events were lost."
    (blind,) = reader.texts(".coverage .blind")
    assert blind.startswith("Not looked for: hidden processes (hidden), changes to the kernel")
    assert "(processes)" not in blind
    for lane in ("Disk", "Cache"):
        assert reader.legend(lane) == []
        assert reader.lane(lane).locator("svg").text_content().startswith("off")
    assert "cache was off" in reader.text("#cache")
    assert "names was off" in reader.text("#processes")
    assert reader.tree() == ["space 1"]
    assert reader.figures("#cost")["Exits"][0] == "unknown"


def test_each_sort_of_finding_has_its_evidence(read):
    boot = Boot()
    miner = boot.run(7, 1, "miner", at=1)
    task = {"pid": 7, "ppid": 1, "uid": 33, "name": "kworker", "exe": "/tmp/miner"}
    boot.note("hidden.identified", space=miner, method="cross-view", missing_from=["tasks"], **task)
    boot.add("heartbeat", at=2).note("hidden.detected", count=2, p_value=1.5e-7, samples=40)
    fit = {"p_value": 3e-9, "slope": 0.987, "cpu_time": 2.5, "samples": 60}
    boot.note("hidden.identified", space=boot.start(at=3), method="regression", **fit)
    boot.lose(1200, 30).lose(34).add("panic", reason="page fault", backtrace=[0x1234])
    reader = read(boot)
    assert reader.text(".verdict") == "1 panic and 2 hidden processes. 1,234 events were lost."
    panic, named, fitted, counted, lost = reader.texts(".finding .what")
    assert panic.startswith("page faultBacktrace0x1234")
    assert "/tmp/miner is missing from the kernel's task list" in named
    assert "pid 7 ppid 1 uid 33 name kworker space 2 method cross-view" in named
    assert "Rests on the guest kernel's structures" in named
    assert "method regression slope 0.99 p 3.0e-9 censuses 60 CPU 2.5 s" in fitted
    assert "Rests on" not in fitted + counted
    assert "2 address spaces more than the guest reports.p 1.5e-7 censuses 40" in counted
    assert lost.startswith("1,234 events dropped by overflow, 30 of them about processes")
    assert reader.search("is:hidden") == ["miner", "space 3"]


def test_a_capture_that_no_recorder_judged_is_not_called_clean(read):
    counted, named = Boot(), Boot()
    for number in range(1, 100):
        counted.add("census", number=number, spaces=11, processes=10)
    named.add("census.mismatch", space=named.start(), missing_from="report", pid=9, exe="/bin/x")
    reader = read(counted, named)
    assert reader.text(".verdict").startswith("1 hidden process.")
    first, second = reader.texts(".finding .what")
    assert first.startswith("/bin/x is missing from the guest's own process list")
    assert "Run underwatch hidden LOG" in second


def test_a_flood_of_alerts_hides_no_other(read):
    boot = Boot()
    for count in range(2500):
        boot.alert("guard", "refused to open", pid=count, path=f"/etc/{count}")
        if count == 2000:
            boot.alert("guard", "refused to remove").alert("integrity", "refused to clear CR0.WP")
    reader = read(boot)
    assert reader.texts(".card h3") == ["2,501 alerts: guard", "1 alert: integrity"]
    assert "Not listed: 2,481 more of this kind" in reader.text("#findings")
    assert "refused to remove" in reader.text("#findings")
    assert "refused to clear CR0.WP" in reader.tooltip("Findings", 2.004)


def test_findings_carry_their_machine_and_lead_to_its_boot(read):
    old = Boot(machine="web").alert("guard", "on web", at=5).add("mark", text="old web")
    new = Boot("processes", machine="web", clock=CLOCK + 900).add("mark", text="new web")
    other = Boot(machine="db").alert("guard", "on db", at=7).add("mark", text="only db")
    reader = read(old, new, other)
    assert reader.text("h1") == "2 machines"
    assert reader.texts(".finding .when div") == [
        f"web · boot {old.id[:8]}",
        f"db · boot {other.id[:8]}",
    ]
    assert "Not looked for in 1 of 3 boots: hidden processes" in reader.text(".coverage")
    assert "only db" in reader.text(".story")
    reader.page.locator("[name=Machine]").select_option(label="web")
    assert "old web" in reader.text(".story")
    reader.page.locator("[name=Boot]").select_option(index=1)
    assert "new web" in reader.text(".story")
    reader.page.locator(".finding .when button").last.click()
    since, until = reader.view()
    assert 6 < since < 7 < until
    assert "only db" in reader.text(".story")
