"""Evictions against the kernel's own trace. docs/performance.md has the figures."""

from contextlib import contextmanager
from typing import NamedTuple

import pytest

from tests.boot.disk.images import blocks_of, make_disk, make_file_system, tool, volume
from tests.boot.disk.truth import Trace, pages_of
from tests.boot.guest import machine_with_programs, sh

LEFT = 32  # MiB, that a balloon leaves free. The paper's guest had 128.
MICROBENCHMARKS = {
    "write": f"pages write /mnt/file {2 * LEFT} 2",
    "read": f"pages read /mnt/file {2 * LEFT} 1",
    "copy-on-write": f"pages copy - {LEFT} 1",
    "allocation": f"pages allocate - {2 * LEFT} 1",
}

# The kind of file system, and how it is mounted.
MODES = {
    "ordered": ("ext4", "data=ordered"),
    "none": ("ext2", "defaults"),
    "data": ("ext3", "data=journal"),
    "writeback": ("ext4", "data=writeback"),
}
MOGRIFY = """
(echo P6 1400 1400 255; head -c 5880000 /dev/zero | tr '\\0' x) > /mnt/picture.ppm; sync
uw mark mogrify; cd /mnt; /usr/bin/mogrify-im6.q16 -sample 150% -flip -format sgi picture.ppm
"""


class Bench(NamedTuple):
    machine: object
    image: object
    partitions: dict
    trace: Trace

    def run(self, mode, script):
        """Runs a script that makes marks, on a file system that is mounted for it."""
        machine, partition = self.machine, self.partitions[mode]
        journal = blocks_of(self.image, partition, "<8>")
        swap = self.partitions["swap"]
        self.trace.start()
        sh(machine, f"mount -t ext4 -o {MODES[mode][1]} {partition.path} /mnt")
        sh(machine, f"mkswap {swap.path}; swapon {swap.path}\n{script}")
        comparison = self.trace.finish(partition, swap, journal)
        sh(machine, f"swapoff {swap.path}; rm -rf /mnt/*; umount /mnt")

        promoted = {
            sector
            for event, sector in pages_of(comparison.events, "cache.promote")
            if event.op == "write"
        }
        assert len(promoted & {partition.start + 8 * block for block in journal}) == 0
        tool("e2fsck", "-fn", volume(self.image, partition))
        return comparison


@contextmanager
def bench(folder, kernel, zeroing, left=LEFT, **options):
    image = folder / "disk.img"
    made = make_disk(image, "mbr" if kernel == "6.1" else "gpt", [400] * len(MODES) + [128])
    partitions = dict(zip([*MODES, "swap"], made, strict=True))
    for mode, (kind, _) in MODES.items():
        make_file_system(image, partitions[mode], kind)
    options |= {"kernel": kernel, "append": f"init_on_alloc={zeroing}", "disk": image}
    with machine_with_programs(memory=256, lossless=True, **options) as machine:
        trace = Trace(machine)
        sh(machine, f"sync; echo 3 > /proc/sys/vm/drop_caches; pages balloon - {left} 1")
        yield Bench(machine, image, partitions, trace)


def microbenchmarks(rig, mode, names):
    script = "".join(f"uw mark {name}; {MICROBENCHMARKS[name]}\n" for name in names)
    comparison = rig.run(mode, script)
    scores = {name: comparison.score(name) for name in names}
    for name, score in scores.items():
        print(f"\n{mode:9} {name:13} {score}", end="")
    return scores


def failures(scores, limit):
    return {
        name: score
        for name, score in scores.items()
        if max(score.missed, score.false) > limit or score.evictions < 2000
    }


def test_the_papers_microbenchmarks_on_ext4(tmp_path):
    with bench(tmp_path, "6.1", 1) as rig:
        scores = microbenchmarks(rig, "ordered", MICROBENCHMARKS)
    assert failures(scores, 0.025) == {}
    for name, score in scores.items():
        assert score.causes[name] > 0.2


@pytest.mark.full
@pytest.mark.parametrize("zeroing", [1, 0])
@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_the_papers_microbenchmarks_in_each_journal_mode(tmp_path, kernel, zeroing):
    with bench(tmp_path, kernel, zeroing) as rig:
        scores = {
            (mode, name): score
            for mode in MODES
            for name, score in microbenchmarks(rig, mode, MICROBENCHMARKS).items()
        }
    assert failures(scores, 0.025) == {}


@pytest.mark.full
@pytest.mark.parametrize("zeroing", [1, 0])
@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_dbench_and_an_image_conversion_that_swaps(tmp_path, kernel, zeroing):
    with bench(tmp_path, kernel, zeroing, left=16, package="dbench,imagemagick-6.q16") as rig:
        dbench = "uw mark dbench; dbench -t 12 -D /mnt -c /usr/share/dbench/client.txt 4"
        scores = {"dbench": rig.run("ordered", dbench).score("dbench")}
        scores["mogrify"] = rig.run("ordered", MOGRIFY).score("mogrify")
    print("".join(f"\n{name:8} {score}" for name, score in scores.items()))
    assert failures(scores, 0.05) == {}
