"""`cache` on NTFS, which the guest drives with ntfs-3g. The host's ntfsinfo gives the truth."""

from typing import NamedTuple

import pytest

from tests.boot.disk.images import Partition, make_disk, make_ntfs, ntfs_sectors_of
from tests.boot.disk.truth import SECOND_DISK, pages_of
from tests.boot.guest import catch_up, machine_with_programs, of_type, sh
from tests.boot.hardware import device

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("ntfs")]

CLUSTERS = [4096, 65536]
PAGES = 1024  # Of each file.

DROP = "echo 1 > /proc/sys/vm/drop_caches"
# Ntfs-3g's pages are the partition's, and Linux gives their frames first to another device's.
REUSE_FRAMES = f"{DROP}; pages read {device(0)} 32 0"


class Rig(NamedTuple):
    machine: object
    image: object
    partition: Partition
    cluster: int

    def logged(self, script):
        begin = catch_up(self.machine)
        sh(self.machine, script)
        end = catch_up(self.machine)
        return [event for event in self.machine.events if begin.seq < event.seq < end.seq]

    def sectors_of(self, file):
        return ntfs_sectors_of(self.image, self.partition, self.cluster, file)


@pytest.fixture(scope="module")
def rigs(tmp_path_factory):
    image = tmp_path_factory.mktemp("ntfs") / "disk.img"
    partitions = dict(zip(CLUSTERS, make_disk(image, "gpt", [64, 64]), strict=True))
    for cluster, partition in partitions.items():
        make_ntfs(image, partition, cluster)
    options = {"enable": "disk,cache", "package": "ntfs-3g", "memory": 256, "lossless": True}
    with machine_with_programs(disk=image, **options) as machine:
        sh(machine, "modprobe fuse")
        yield {size: Rig(machine, image, partition, size) for size, partition in partitions.items()}


@pytest.fixture(params=CLUSTERS)
def rig(rigs, request):
    yield rigs[request.param]
    rigs[request.param].machine.exec(["umount", "/mnt"])


def sectors_in(events, type, op=None):
    return {sector for event, sector in pages_of(events, type) if event.get("op") == op}


def test_the_volume_is_known_whole(rig):
    rig.machine.disable("cache")
    rig.machine.enable("cache")
    found = of_type(rig.logged(f"ntfs-3g {rig.partition.path} /mnt"), "cache.volume")
    place = (SECOND_DISK, rig.partition.start)
    (volume,) = [event for event in found if (event.device, event.sector) == place]
    assert (volume.content, volume.unknown) == ("ntfs", [])


def test_freed_clusters_are_no_evictions_and_those_in_use_are(rig):
    write = "for name in kept deleted; do pages write /mnt/$name 4 1; done; sync"
    promoted = sectors_in(
        rig.logged(f"{DROP}; ntfs-3g {rig.partition.path} /mnt; {write}"), "cache.promote", "write"
    )
    kept, deleted = rig.sectors_of("/kept"), rig.sectors_of("/deleted")
    assert len(kept & promoted) == len(deleted & promoted) == PAGES

    evicted = sectors_in(rig.logged(f"rm /mnt/deleted; {REUSE_FRAMES}"), "cache.evict")
    print(f"\nof {PAGES} pages, {len(kept & evicted)} kept ones were evicted")
    assert len(deleted & evicted) == 0
    assert len(kept & evicted) > 0.9 * PAGES


def test_writes_to_the_log_are_no_promotions(rig):
    """Ntfs-3g keeps no log, but ntfsfix empties one that has been used."""
    log = rig.sectors_of("/$LogFile")
    first = (min(log) - rig.partition.start) // 8
    script = f"""for page in {first} {first + len(log) - 4}; do
        dd if=/bin/uw of={rig.partition.path} bs=4096 seek=$page count=8 conv=fsync
    done; ntfsfix {rig.partition.path}; sync"""
    events = rig.logged(script)
    written = {
        sector
        for event in of_type(events, "disk.io")
        if (event.device, event.op) == (SECOND_DISK, "write")
        for sector in range(event.sector, event.sector + event.sectors)
    }
    assert log <= written
    promoted = sectors_in(events, "cache.promote", "write")
    assert promoted >= {max(log) + 8 * page for page in range(1, 5)}  # These clusters are free.
    assert not promoted & log
