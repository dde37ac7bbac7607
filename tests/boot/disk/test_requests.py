"""Requests under Linux, against its block layer's trace."""

import re
from collections import Counter

import pytest

from tests.boot.disk.images import MIB, Partition, data_blocks_of, make_file_system, tool
from tests.boot.disk.truth import SECOND_DISK, TRACING, pages_of
from tests.boot.guest import catch_up, machine_with_programs, of_type, sh
from tests.boot.hardware import device
from tests.python.disk.replay import throughput

SIZE = 600 * MIB
WHOLE = Partition(device(1), 0, 0, SIZE // 512)
SYSFS = f"/sys/block/{device(1).removeprefix('/dev/')}"
OPS = {"R": "read", "W": "write", "FF": "flush"}

MACHINES = {
    "6.1": {},
    "6.12-smp": {"kernel": "6.12", "cpus": 2},
}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("6.1", marks=pytest.mark.xdist_group("requests")),
        pytest.param("6.12-smp", marks=[pytest.mark.xdist_group("requests-smp"), pytest.mark.full]),
    ],
)
def rig(request, tmp_path_factory):
    image = blank(tmp_path_factory.mktemp("requests"))
    with machine_with_programs(
        enable="disk,cache", disk=image, lossless=True, **MACHINES[request.param]
    ) as machine:
        sh(machine, f"mount -t tracefs none {TRACING}; echo 4000 > {TRACING}/buffer_size_kb")
        yield machine, image


@pytest.fixture
def unmounted(rig):
    yield
    rig[0].exec(["umount", "/mnt"])


def blank(folder):
    with (image := folder / "disk.img").open("wb") as file:
        file.truncate(SIZE)
    return image


def logged(machine, script):
    sh(machine, "sync; echo 3 > /proc/sys/vm/drop_caches")
    begin = catch_up(machine)
    sh(machine, script)
    end = catch_up(machine)
    return [event for event in machine.events if begin.seq < event.seq < end.seq]


def traced(machine, point, script):
    """The events, and the pid, operation, sector and size at each hit for the second disk."""
    switch = f"{TRACING}/events/block/{point}/enable"
    events = logged(
        machine, f"echo > {TRACING}/trace; echo 1 > {switch}; {script}; echo 0 > {switch}"
    )
    text = machine.read_file(f"{TRACING}/trace").decode()
    number = sh(machine, f"cat {SYSFS}/dev").strip().replace(":", ",")
    hits = re.findall(rf"-(\d+) .* {point}: {number} ([RW]|FF)\w* .*?(\d+) \+ (\d+)", text)
    return events, [
        (int(pid), OPS[op], 0 if op == "FF" else int(sector), int(size))
        for pid, op, sector, size in hits
    ]


def requests_in(events):
    return [event for event in of_type(events, "disk.io") if event.device == SECOND_DISK]


def readers_in(events):
    """The space of each reader's pid."""
    spaces, start = {}, None
    for event in events:
        start = event if event.type == "process.start" else start
        if event.type == "mark" and event.text.startswith("reader "):
            spaces[int(event.text.split()[1])] = start.space
    return spaces


def check_each_request_is_logged(machine):
    script = f"""dd if=/dev/urandom of=/tmp/data bs=4k count=300
        dd if=/tmp/data of={device(1)} seek=77 conv=fsync
        readers random {device(1)} 2 2
        dd if={device(1)} bs=512 skip=77 count=2400 | cmp - /tmp/data"""
    events, hits = traced(machine, "block_rq_issue", script)
    requests = requests_in(events)
    assert len(hits) > 50
    assert Counter((e.op, e.sector, e.sectors) for e in requests) == Counter(
        hit[1:] for hit in hits
    )
    return requests


def test_each_request_is_logged_once(rig):
    assert not any(
        "pio" in event or "failed" in event for event in check_each_request_is_logged(rig[0])
    )


@pytest.mark.parametrize("how", ["sequence", "random", "direct"])
def test_reads_go_to_the_process_that_asked_among_busy_ones(rig, how):
    machine, _ = rig
    sh(machine, "crowd workers busy 8 100000000 0 1")
    events, hits = traced(machine, "block_bio_queue", f"readers {how} {device(1)} 8 4")
    sh(machine, "killall busy")
    spaces, requests = readers_in(events), requests_in(events)
    asker = {sector: spaces[pid] for pid, _, sector, _ in hits}
    right = sum(event.space == asker[event.sector] for event in requests)
    print(f"\n{how}: {right} of {len(requests)}, by {Counter(event.by for event in requests)}")
    assert len(spaces) == 8
    assert right >= 0.95 * len(requests) > 200


@pytest.mark.bochs
def test_the_scheduler_doubles_two_sequential_readers_under_a_seek_model(rig):
    events = logged(rig[0], f"readers sequence {device(1)} 2 64")
    plain, anticipated = (throughput(requests_in(events), way) for way in ("plain", "anticipate"))
    print(f"\n{plain / 1e6:.1f} MB/s, and {anticipated / 1e6:.1f} with anticipation")
    assert anticipated >= 2 * plain


@pytest.mark.bochs
def test_the_scheduler_gives_up_waiting_behind_a_controller_with_no_queue(rig):
    machine, _ = rig
    machine.enable("scheduler")
    requests = requests_in(logged(machine, f"readers direct {device(1)} 4 32"))
    machine.disable("scheduler")
    held = [event for event in requests if event.duration > 0.005]
    assert len(requests) == 4 * 32 * 16
    assert 1 <= len(held) <= 20


def test_reading_past_the_cache_evicts_nothing(rig):
    events = logged(
        rig[0], f"dd if={device(1)} of=/dev/null bs=64k count=500 skip=8000 iflag=direct"
    )
    assert len(requests_in(events)) == 500
    assert [sector for _, sector in pages_of(events, "cache.evict") if sector >= 8000 * 128] == []


@pytest.mark.usefixtures("unmounted")
@pytest.mark.parametrize(("kind", "block"), [("ext4", 4096), ("ext3", 1024), ("ext2", 4096)])
def test_only_a_page_that_left_the_cache_and_still_lives_is_an_eviction(rig, kind, block):
    machine, image = rig
    make_file_system(image, WHOLE, kind, block)
    machine.disable("cache")  # It has not seen the host make that.
    machine.enable("cache")
    script = f"""mount {device(1)} /mnt
        for name in kept deleted; do pages write /mnt/$name 4 1; done; sync"""
    (volume,) = [
        e for e in of_type(logged(machine, script), "cache.volume") if e.device == SECOND_DISK
    ]
    assert (volume.content, volume.unknown) == ("ext", [])
    sectors = {
        name: {number * block // 512 for number in data_blocks_of(image, WHOLE, name)}
        for name in ("kept", "deleted")
    }

    def evicted(script, begin):
        sh(machine, script)
        catch_up(machine)
        found = {
            sector
            for event, sector in pages_of(machine.events, "cache.evict")
            if event.seq > begin.seq
        }
        return {name: sum(sector in own for sector in found) for name, own in sectors.items()}

    begin = catch_up(machine)
    in_place = (
        "pages write /mnt/kept 4 3; dd if=/bin/uw of=/mnt/kept conv=notrunc bs=1000; sleep 90"
    )
    assert evicted(in_place, begin) == {"kept": 0, "deleted": 0}
    reuse = """rm /mnt/deleted; echo 1 > /proc/sys/vm/drop_caches
        pages allocate - 16 0; pages read /mnt/kept 4 0"""
    assert evicted(reuse, begin) == {
        "kept": pytest.approx(1024, abs=10),
        "deleted": 0,
    }


def test_a_hostile_superblock_harms_nothing_and_is_called_unknown(rig):
    machine, image = rig
    make_file_system(image, WHOLE, "ext3")
    script = f"""for at in 0 4 20 24 32 40 56 92 96 254 268 316 320 324 336; do
        printf '\\377\\377\\377\\177' | dd of={device(1)} bs=1 seek=$((1024 + at)) conv=fsync
        dd if={device(1)} of=/dev/null bs=64k skip=$at count=2
        dd if=/tmp/super of={device(1)} conv=fsync
    done"""
    events = logged(machine, f"dd if={device(1)} of=/tmp/super count=8; {script}")
    found = {(event.content, *event.unknown) for event in of_type(events, "cache.volume")}
    assert found >= {("ext",), ("ext", "journal"), ("other", "journal", "liveness")}
    assert not of_type(events, "alert", "panic")


@pytest.mark.full
@pytest.mark.bochs
def test_each_request_is_logged_once_with_ram_that_the_controller_cannot_reach(tmp_path):
    options = {"kernel": "6.12", "cpus": 2, "memory": 5120, "disk": blank(tmp_path)}
    with machine_with_programs(enable="disk,cache", **options) as machine:
        sh(machine, f"mount -t tracefs none {TRACING}")
        check_each_request_is_logged(machine)
        (alert,) = of_type(machine.events, "alert")
        assert "cannot reach all RAM" in alert.detail


@pytest.mark.full
@pytest.mark.bochs
def test_each_request_is_logged_once_when_linux_uses_no_dma(tmp_path):
    options = {"append": "libata.dma=0", "disk": blank(tmp_path), "lossless": True}
    with machine_with_programs(enable="disk,cache", **options) as machine:
        sh(machine, f"mount -t tracefs none {TRACING}")
        assert all("pio" in event for event in check_each_request_is_logged(machine))


@pytest.mark.full
@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_fio_verifies_what_it_wrote_and_fsck_is_clean(tmp_path, kernel):
    make_file_system(image := blank(tmp_path), WHOLE, "ext4")
    common = "--directory=/mnt --verify=crc32c --verify_fatal=1 --group_reporting"
    jobs = (
        "--name=small --rw=randwrite --size=6m --bsrange=512-64k --direct=1 --numjobs=2",
        "--name=cached --rw=randwrite --size=16m --bsrange=4k-256k --end_fsync=1",
        "--name=large --rw=write --size=64m --bs=32m --direct=1",
    )
    options = {"kernel": kernel, "cpus": 2, "memory": 1024, "package": "fio", "disk": image}
    with machine_with_programs(enable="disk,cache,scheduler", lossless=True, **options) as machine:
        queue = f"{SYSFS}/queue"
        sh(
            machine,
            f"cat {queue}/max_hw_sectors_kb > {queue}/max_sectors_kb; mount {device(1)} /mnt",
        )
        assert "err= 0" in sh(machine, f"fio {common} {' '.join(jobs)}; umount /mnt")
        catch_up(machine)
        largest = max(event.sectors for event in requests_in(machine.events))
        assert not of_type(machine.events, "alert")
        assert not re.search(r"(ata|nvme)\d.*(exception|failed|timeout)", sh(machine, "dmesg"))
    print(f"\nthe largest request had {largest} sectors")
    assert largest > 256
    tool("e2fsck", "-fn", image)
