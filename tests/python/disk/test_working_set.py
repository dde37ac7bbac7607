"""The miss-ratio curve and the second cache, against real LRU caches of each size."""

import json
import random
from collections import OrderedDict

import pytest

from tests.python.log.encoder import ROOT, Script, underwatch
from underwatch import Event, UnderwatchError, estimate_working_set, simulate_cache

MIB = 256  # pages
SAMPLES = ROOT / "tests/python/log/samples"


def move(type, page, boot="a", **fields):
    return Event(
        machine="", boot=boot, type=f"cache.{type}", device=0, sector=8 * page, pages=1, **fields
    )


def guest(accesses, mib):
    """The events of a guest with an LRU cache."""
    cached, events = OrderedDict(), []
    for page in accesses:
        if page not in cached:
            events.append(move("promote", page, op="read"))
            if len(cached) == mib * MIB:
                events.append(move("evict", cached.popitem(last=False)[0], cause="read"))
        cached[page] = cached.pop(page, None)
    return events


def reads(events):
    return sum(event.type == "cache.promote" for event in events)


@pytest.fixture(scope="module")
def accesses():
    chance = random.Random(1)
    return [int(chance.triangular(0, 6 * MIB, 0)) for _ in range(20_000)]


def test_the_curve_is_that_of_larger_caches(accesses):
    found = estimate_working_set(guest(accesses, 1))
    assert found.first_reads == len(set(accesses))
    for extra, share in enumerate(found.curve):
        assert round(share * found.misses) == reads(guest(accesses, 1 + extra)) - found.first_reads


def test_a_loop_needs_all_that_it_lacks_and_a_stream_nothing():
    assert estimate_working_set(guest([*range(7 * MIB)] * 3, 2)).extra_mib == 5
    assert estimate_working_set(guest(range(20 * MIB), 2)).extra_mib == 0


def test_a_page_that_is_overwritten_or_read_in_another_boot_is_no_miss():
    evictions = [move("evict", page, cause="read") for page in (1, 2)]
    later = [move("promote", 1, op="write"), move("promote", 2, "b", op="read")]
    assert estimate_working_set(evictions + later).misses == 0


def test_eviction_placement_adds_the_two_caches_up(accesses):
    events = guest(accesses, 2)
    (ratio,) = simulate_cache(events, [2])
    assert ratio.reads - round(ratio.eviction * ratio.reads) == reads(guest(accesses, 4))
    missed = [event.sector for event in events if event.type == "cache.promote"]
    assert ratio.reads - round(ratio.demand * ratio.reads) == reads(guest(missed, 2))
    assert ratio.eviction > ratio.demand


def test_a_log_without_the_service_is_no_clean_bill(tmp_path):
    with pytest.raises(UnderwatchError, match="--enable cache"):
        estimate_working_set([])
    (log := tmp_path / "log").write_bytes(Script().processes(1).wire())
    for command in ("working-set", "cache-sim"):
        result = underwatch(command, log)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)


def test_the_commands_on_a_real_log(tmp_path):
    log, plot = SAMPLES / "version-3.uwlog", tmp_path / "curve.svg"
    extra = json.loads(underwatch("working-set", log, "--json").stdout)["extra_mib"]
    assert f"\n{extra} MiB more would" in underwatch("working-set", log, "--plot", plot).stdout
    assert f"{extra} MiB" in plot.read_text()
    assert "--force" in underwatch("working-set", log, "--plot", plot).stderr
    assert len(underwatch("cache-sim", log, "--sizes", "8, 64").stdout.splitlines()) == 4
    for sizes in ("0", "8,x", ""):
        assert "32,64,128" in underwatch("cache-sim", log, "--sizes", sizes).stderr
