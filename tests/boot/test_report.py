"""The report of a real run, in a browser, against the log itself."""

import re
from types import SimpleNamespace

import pytest

from tests.boot.guest import machine_with_programs, of_type, sh
from tests.python.log.encoder import underwatch
from tests.python.report.browser import chromium, opened
from underwatch import read_log
from underwatch.cache import estimate_working_set

pytestmark = pytest.mark.xdist_group("real report")

SCRIPTS = {
    "install": """
        uw mark 'Trying an installer'
        for part in core docs tools; do seq 9000 | gzip > /tmp/$part.gz; sync; sleep 1; done
        echo 'guest::0:0::/:/bin/sh' | /bin/tee -a /etc/passwd
        /bin/rm -f /etc/passwd
        sleep 2""",
    "hide": """
        uw mark 'Hiding a process'
        mkdir /tmp/.cache; cp /bin/busybox /tmp/.cache/sleep
        /tmp/.cache/sleep 1000 > /dev/null 2>&1 &
        mount -t tmpfs none /proc/$!
        sleep 5""",
    "index": """
        uw mark 'Indexing with little memory'
        pages write /tmp/archive 16 1; sync; sleep 2
        echo 3 > /proc/sys/vm/drop_caches; pages balloon - 12 1
        for pass in 1 2; do pages read /tmp/archive 16 1; sleep 4; done
        killall pages""",
}


def record(folder):
    for name, script in SCRIPTS.items():
        (folder / name).write_text(script)
    copy = [(folder / name, f"/{name}") for name in SCRIPTS]
    options = {"enable": "names,hidden,disk,cache", "memory": 192, "lossless": True}
    with machine_with_programs(log=folder / "run.uwlog", copy=copy, **options) as machine:
        machine.guard(read_only=["/etc/passwd"])
        with machine.checkpoint():
            machine.exec(["sh", "/install"], check=True)
        for name in ("hide", "index"):
            machine.exec(["sh", f"/{name}"], check=True)
        while not of_type(machine.hidden(), "hidden.detected"):
            sh(machine, "sleep 4")
    return folder / "run.uwlog"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    log, report = record(folder), folder / "report.html"
    result = underwatch("report", log, "-o", report, timeout=600)
    assert (result.returncode, result.stderr) == (0, "")
    events = list(read_log(log))
    with chromium() as browser:
        yield SimpleNamespace(
            events=events,
            of=lambda *types: of_type(events, *types),
            open=lambda **options: opened(browser, report, **options),
        )


def mib(text):
    number, unit = re.match(r"([\d.,]+) (\w+)", text).groups()
    return float(number.replace(",", "")) * {"KiB": 2**-10, "MiB": 1}[unit]


def test_its_figures_are_the_logs(run):
    (named,), (counted,) = run.of("hidden.identified"), run.of("hidden.detected")
    (begin,), (end,), (boot,) = run.of("checkpoint"), run.of("rollback"), run.of("boot")
    stats, estimate = run.of("stats")[-1], estimate_working_set(run.events)
    with run.open() as reader:
        assert f"{len(run.events):,} events" in reader.text("header")
        assert reader.text(".verdict") == "1 hidden process and 2 alerts. No events were lost."
        hidden, count, *alerts = reader.texts(".finding .what")
        assert hidden.startswith("/tmp/.cache/sleep is missing from the guest's own process list")
        assert f"pid {named.pid} ppid {named.ppid} uid 0 name sleep space {named.space}" in hidden
        p_value = float(re.search(rf"p (\S+) censuses {counted.samples}", count)[1])
        assert p_value == pytest.approx(counted.p_value, rel=0.05)
        assert alerts == [
            f"{alert.detail} pid {alert.pid} comm {alert.comm} path /etc/passwd later rolled back"
            for alert in run.of("alert")
        ]

        assert reader.bands("Disk", "undone") == [pytest.approx((begin.time, end.time), abs=0.01)]
        for mark in run.of("mark"):
            assert mark.text in reader.tooltip("Marks", mark.time)
        starts = [start for start in run.of("process.start") if "rollback" not in start]
        counts = f"{len(starts)} address spaces started, {len(run.of('process.exec'))} execs"
        assert counts in reader.text("#processes .heading")
        for op, shown in zip(("read", "write"), reader.legend("Disk"), strict=False):
            sectors = sum(request.sectors for request in run.of("disk.io") if request.op == op)
            assert mib(shown) == pytest.approx(sectors / 2048, rel=0.005)

        cache, cost = reader.figures("#cache"), reader.figures("#cost")
        for name, kind in (("Promoted", "cache.promote"), ("Evicted", "cache.evict")):
            assert cache[name][1] == f"{sum(event.pages for event in run.of(kind)):,} pages"
        assert estimate.extra_mib > 0
        assert cache["More memory needed"][0] == f"{estimate.extra_mib} MiB"
        assert reader.page.locator(".curve .line").count() == 1
        assert cost["Exits"][0] == f"{sum(stats.exits.values()):,}"
        assert f"cr3 {stats.exits['cr3']:,}" in reader.text(".reasons")
        for name, size in (
            ("Sent on the link", stats.link_bytes),
            ("Memory reserved", boot.reserved + boot.annexed),
        ):
            assert mib(cost[name][0]) == pytest.approx(size / 2**20, rel=0.005)


def test_it_zooms_by_drag_wheel_and_keys(run):
    (begin,), (end,) = run.of("checkpoint"), run.of("rollback")
    with run.open(color_scheme="dark") as reader:
        mouse, keyboard, whole = reader.page.mouse, reader.page.keyboard, reader.view()
        assert whole[0] <= run.events[0].time < run.events[-1].time <= whole[1]
        mouse.move(*reader.point("Processes", begin.time))
        mouse.down()
        mouse.move(*reader.point("Processes", end.time), steps=3)
        mouse.up()
        dragged = reader.view()
        assert dragged == pytest.approx((begin.time, end.time), abs=0.1)
        assert reader.lane("Processes").locator(".life.hidden").count() == 0
        assert "sleep 2" in reader.texts(".life.undone text")

        mouse.move(*reader.point("Disk", begin.time + 2))
        mouse.wheel(0, -250)
        reader.page.locator(f".range:not([data-since='{dragged[0]!r}'])").wait_for()
        since, until = reader.view()
        assert until - since == pytest.approx((dragged[1] - dragged[0]) / 2)
        assert since == pytest.approx(begin.time + 1, abs=0.1)

        keyboard.press("ArrowRight")
        assert reader.view()[0] > since
        keyboard.press("0")
        assert reader.view() == pytest.approx(whole)


def test_it_searches_in_a_narrow_window(run):
    (begin,), (end,) = run.of("checkpoint"), run.of("rollback")
    with run.open(width=400) as reader:
        assert reader.page.evaluate("document.documentElement.scrollWidth") <= 400
        assert reader.search("tee passwd") == ["/bin/tee -a /etc/passwd"]
        assert reader.tree() == [
            *("pid 1", "  sh /install [undone]"),
            "    /bin/tee -a /etc/passwd [alert] [undone]",
        ]
        assert reader.search("is:hidden") == ["/tmp/.cache/sleep 1000"]
        undone = [each for each in run.of("process.exec") if begin.seq < each.seq < end.seq]
        assert sorted(reader.search("is:undone uid:0")) == sorted(
            " ".join(f"'{word}'" if " " in word else word for word in each.argv) for each in undone
        )
        reader.page.get_by_role("button", name="Find space").click()
        assert "exe /tmp/.cache/sleep" in reader.text(".details")
