"""What a report keeps when it has no room for all, and that it says so."""

import random

import pytest

from tests.python.report.logs import CLOCK, Boot
from underwatch import read_log
from underwatch.cache import estimate_working_set
from underwatch.report import limits, programs

pytestmark = pytest.mark.xdist_group("report")

SMALL = limits.Share(bins=100, processes=60, command_bytes=12_000, markers=20, cache_pages=6000)


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(limits, "share_among", lambda boots: SMALL)
    monkeypatch.setattr(programs, "_SLICE", 300)


def crowd(boot, count):
    for pid in range(1000, 1000 + count):
        boot.exit(boot.run(pid, 1, "filler", "x" * 500), cpu_time=0.01)


@pytest.mark.usefixtures("little_room")
def test_the_processes_that_matter_are_kept_with_their_ancestors(read):
    boot = Boot()
    crowd(boot, 200)
    chain = [boot.run(pid, pid - 1, "filler", f"generation-{pid}") for pid in (2, 3)]
    boot.exit(boot.run(4, 3, "filler", "accused", "y" * 3000), cpu_time=0)
    boot.exit(chain[0], cpu_time=0).exit(chain[1], cpu_time=0)
    culprit = boot.run(5, 1, "filler", "z" * 3000, "culprit")
    boot.alert("guard", "refused", pid=5).exit(culprit, cpu_time=0)
    boot.exit(boot.run(6, 1, "filler", "busiest"), cpu_time=9)
    boot.exit(boot.run(7, 1, "rarest"), cpu_time=0)
    reader_of_disk = boot.run(8, 1, "filler", "hungriest")
    boot.add("disk.io", space=reader_of_disk, sectors=8).exit(reader_of_disk, cpu_time=0)
    boot.note("hidden.identified", space=chain[1] + 2, method="regression")
    longest = boot.run(9, 1, "filler", "longest")
    crowd(boot, 200)
    reader = read(boot.exit(longest, cpu_time=0))

    for word in ("culprit", "busiest", "rarest", "hungriest", "longest"):
        assert len(reader.search(word)) == 1
    reader.search("is:hidden")
    assert [line[:29] for line in reader.tree()] == [
        *("pid 1", "  filler generation-2", "    filler generation-3"),
        "      filler accused yyyyyyyy",
    ]
    kept = len(reader.search("uid:0"))
    assert kept <= SMALL.processes
    assert f"Only {kept} of 408 are here" in reader.text("#processes")
    assert reader.legend("Address spaces")[0] == "816 started"


@pytest.mark.usefixtures("little_room")
@pytest.mark.full
def test_crowded_marks_and_rollbacks_are_joined_and_still_counted(read):
    boot = Boot().add("checkpoint", number=1)
    for count in range(300):
        boot.add("mark", text=f"mark {count}").add("rollback", number=1)
    reader = read(boot)
    assert "markers that crowd each other are joined" in reader.text("#timeline")
    spans = reader.bands("Marks", "undone")
    assert len(spans) <= SMALL.markers
    assert (spans[0][0], spans[-1][1]) == pytest.approx((0.001, 0.601), abs=0.002)
    assert reader.page.evaluate("d3.sum(state.boot.detail.markers.marks, m => m.count)") == 300


@pytest.mark.usefixtures("little_room")
def test_a_sampled_curve_is_near_the_whole_one(read, tmp_path):
    boot, rng, held = Boot(), random.Random(1), []
    for _ in range(4000):  # Reads runs of 64 KiB at random from 48 MiB, with a cache of 16.
        sector = 128 * rng.randrange(768)
        if sector in held:
            held.remove(sector)
        else:
            boot.add("cache.promote", sector=sector, pages=16, op="read")
        held.append(sector)
        if len(held) > 256:
            boot.add("cache.evict", sector=held.pop(0), pages=16)
    log = boot.save(tmp_path / "log")
    whole, reader = estimate_working_set(read_log(log)), read(log)
    figures = reader.figures("#cache")
    assert "estimated from one page in 17" in reader.text("#cache")
    assert figures["Evicted"][1] == f"{whole.evictions:,} pages"
    assert int(figures["More memory needed"][0].split()[1]) == pytest.approx(whole.extra_mib, abs=2)
    misses = int(figures["Read again after eviction"][1].split()[1].replace(",", ""))
    assert misses == pytest.approx(whole.misses, rel=0.05)


@pytest.mark.usefixtures("little_room")
@pytest.mark.full
def test_a_curve_that_stops_early_says_where(read):
    boot = Boot()
    for run in range(200):
        boot.add("cache.evict", at=run, sector=run << 20, pages=65_536)
    assert "one page in 1021, and only until 93.000 s" in read(boot).text("#cache")


def test_boots_with_findings_get_the_room_and_the_others_a_command(read, monkeypatch):
    monkeypatch.setattr(limits, "DETAILED_BOOTS", 2)
    monkeypatch.setattr(limits, "LISTED_BOOTS", 4)
    boots = [Boot(clock=CLOCK + 60 * minute).add("heartbeat", at=1) for minute in range(6)]
    boots[0].alert("guard", "long ago")
    reader = read(*boots)
    assert "2 have a timeline and 4 are listed" in reader.text("#boots")
    assert reader.texts("#boots button") == [boots[at].id[:8] for at in (0, 3, 4, 5)]
    assert "long ago" in reader.text(".story")
    reader.page.locator("#boots button").nth(1).click()
    times = "--since 2026-01-01T00:03:00.001000Z --until 2026-01-01T00:03:01.000000Z"
    assert times in reader.text("#left-out")
    assert reader.page.locator("#timeline").is_hidden()


@pytest.mark.full
def test_the_worst_text_in_every_place_stays_under_20_mb(read, tmp_path):
    log, worst = tmp_path / "log", "<" * 256
    fields = {f"field{index}": worst[:150] for index in range(14)}
    for serial in range(limits.LISTED_BOOTS + 10):
        boot = Boot(machine=f"{serial}{worst[:60]}")
        for count in range(700 if serial < limits.DETAILED_BOOTS else 0):
            boot.time += 20
            space = boot.run(count + 2, 1, worst * 24, exe=worst * 4, name=worst[:64])
            boot.add("mark", text=worst).add("pause", cause=worst[:64]).add("heartbeat")
            boot.add("disk.io", space=space, sectors=1 << 30).add("probe.hit").add("stats")
            boot.add("cache.promote", pages=1 << 15).add("cache.evict", pages=1 << 15)
            boot.alert(f"{count % 70}{worst[:60]}", worst, pid=count + 2, **fields)
            boot.add("census.mismatch", space=space, missing_from="tasks", exe=worst * 4)
            boot.add("rollback", number=1).exit(space)
        boot.save(log)
    reader = read(log)
    assert (tmp_path / "report.html").stat().st_size < 20_000_000
    assert "28,000 hidden processes and 28,000 alerts" in reader.text(".verdict")
