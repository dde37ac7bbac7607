"""Finds the files and disks that some process has a shared, writable mapping of."""

import itertools
from collections.abc import Iterator

from underwatch.linux.errors import CorruptKernelError
from underwatch.linux.task_program import TaskProgram
from underwatch.log.event import escaped_text
from underwatch.policy import paths
from underwatch.probes import Hit
from underwatch.probes.functions import FOLDER_DEPTH
from underwatch.programs import Label, walk

_INODES_A_ROUND, _MAX_ROUNDS = 32, 1 << 20


def writably_mapped(
    hit: Hit, file_systems: set[int], devices: set[int]
) -> Iterator[tuple[str, set[paths.Identity]]]:
    """The name of each, with the identities of a file and its folders. Device 0 stands for all."""
    for file_system in file_systems:
        for inode in _mapped_inodes(hit, file_system):
            alias = hit[f"{inode}.i_dentry.first"]
            dentry = hit[f'container_of({alias}, "struct dentry", "d_u.d_alias")'] if alias else 0
            name = hit[f'path(cast("struct dentry *", {dentry}))'] or b"a file"
            keys = {(hit[f"{inode}.i_ino"], hit[f"{inode}.i_sb.s_dev"])}
            for _ in range(FOLDER_DEPTH if dentry else 0):
                dentry, child = paths.of_dentry(hit, dentry, "d_parent"), dentry
                if dentry == child:
                    break
                keys.add(paths.identify(hit, dentry))
            yield escaped_text(name), keys
    for inode in _mapped_inodes(hit, hit['variable("blockdev_superblock", "void *")']):
        if not devices.isdisjoint((0, hit[f"{inode}.i_rdev"])):
            yield "the disk", set()


def _mapped_inodes(hit: Hit, file_system: int) -> list[str]:
    """As expressions. The hypervisor walks the list, since it has an entry for each cached file."""
    kernel, program, done = hit.kernel, TaskProgram(hit.kernel.types), Label()
    head = file_system + kernel.types.offset("super_block", "s_inodes")
    node, inode, end = program.argument, program.variable(), program.set(head)
    for _ in range(_INODES_A_ROUND):
        program.add(node, -kernel.types.offset("inode", "i_sb_list"), to=inode)
        writers = program.field(inode, "inode", "i_data.i_mmap_writable")
        program.skip_if_equal(writers, program.zero, unmapped := Label())
        program.put_number(inode)
        program.place(unmapped)
        program.skip_if_equal(program.load(node, to=node), end, done)
    program.place(done)
    if (first := kernel.memory.read_u64(head)) == head:
        return []
    rounds = walk(hit.guest, kernel.memory, program.assemble(), first, until=head)
    found = [each for values in itertools.islice(rounds, _MAX_ROUNDS) for each in values]
    if next(rounds, None) is not None:
        raise CorruptKernelError("the list of inodes has no end")
    inodes = [f'cast("struct inode *", {each!r})' for each in found]
    return [each for each in inodes if hit[f"{each}.i_data.i_mmap_writable.counter > 0"]]
