"""Looks files up with the guest kernel's own code, and names the places where it changes one."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from underwatch.errors import UnderwatchError
from underwatch.probes import Hit

MAX_PATH = 480  # It travels on the guest's stack.
_LOOKUP_FOLLOW = 1
_MAX_ANCESTORS = 256

Identity = tuple[int, int]
"""An inode's number, and its file system's device."""

# Each runs once the lookup is over, and has the dentry that is to be changed, made or removed.
CHANGES = [
    ("security_inode_setattr", "dentry", "truncate or alter"),
    ("security_inode_setxattr", "dentry", "alter"),
    ("security_inode_removexattr", "dentry", "alter"),
    ("security_inode_set_acl", "dentry", "alter"),
    ("security_inode_remove_acl", "dentry", "alter"),
    ("vfs_fileattr_set", "dentry", "alter"),
    ("security_inode_link", "old_dentry", "link"),
]
REMOVALS = [
    ("security_inode_unlink", "dentry", "remove"),
    ("security_inode_rmdir", "dentry", "remove"),
    ("security_inode_rename", "old_dentry", "rename"),
    ("security_inode_rename", "new_dentry", "replace"),
]
CREATIONS = [
    ("security_inode_create", "dentry", "create"),
    ("security_inode_mkdir", "dentry", "create"),
    ("security_inode_mknod", "dentry", "create"),
    ("security_inode_symlink", "dentry", "create"),
    ("security_inode_link", "new_dentry", "create"),
]
NEWER = ("security_inode_set_acl", "security_inode_remove_acl")  # Since Linux 6.2.
FLAGS = {"FMODE_WRITE": 2, "O_APPEND": os.O_APPEND, "S_IFMT": 0o170000}
FLAGS |= {"S_IFBLK": 0o060000, "S_IFCHR": 0o020000, "S_IFREG": 0o100000, "S_IFDIR": 0o040000}


class NoFileError(UnderwatchError):
    """The guest has no such file, or not yet."""


class Found(NamedTuple):
    mount: int
    dentry: int


def check_path(path: str) -> str:
    if not path.startswith("/") or "\0" in path or len(os.fsencode(path)) >= MAX_PATH:
        raise UnderwatchError(
            f"{path!r:.80} is no path in the guest: start it with /, and keep to {MAX_PATH} bytes"
        )
    return path


def identity(inode: str) -> str:
    """The key of a table, for an expression that gives an inode."""
    return f"{inode}.i_ino, {inode}.i_sb.s_dev"


@contextmanager
def look_up(hit: Hit, path: str, *, follow: bool = True) -> Iterator[Found]:
    """The file cannot go away inside the block."""
    name, found = os.fsencode(check_path(path)) + b"\0", bytearray(hit['sizeof("struct path")'])
    if status := hit.call("kern_path", name, _LOOKUP_FOLLOW * follow, found):
        reason = os.strerror(-status) if -status in errno.errorcode else f"status {status}"
        raise NoFileError(f"the guest cannot find {path} ({reason}): check the path")
    try:
        yield Found(int.from_bytes(found[:8], "little"), int.from_bytes(found[8:16], "little"))
    finally:
        hit.call("path_put", bytes(found))


def of_dentry(hit: Hit, dentry: int, member: str) -> int:
    return int(hit[f'cast("struct dentry *", {dentry}).{member}'] or 0)


def identify(hit: Hit, dentry: int) -> Identity:
    return of_dentry(hit, dentry, "d_inode.i_ino"), of_dentry(hit, dentry, "d_sb.s_dev")


def ancestors(hit: Hit, found: Found) -> Iterator[int]:
    """The dentries from this one up to the root, with those that mounts cover."""
    mount, dentry = hit[f'container_of({found.mount}, "struct mount", "mnt")'], found.dentry
    for _ in range(_MAX_ANCESTORS):
        yield dentry
        own = f'cast("struct mount *", {mount})'
        if dentry != hit[f"{own}.mnt.mnt_root"]:
            dentry = of_dentry(hit, dentry, "d_parent")
        elif (parent := hit[f"{own}.mnt_parent"]) != mount:
            mount, dentry = parent, hit[f"{own}.mnt_mountpoint"]
        else:
            return


def check_root_is_mounted(hit: Hit) -> None:
    if hit['current.fs.root.dentry.d_sb.s_type.name == "rootfs"']:
        raise NoFileError("the guest is still in its initramfs: let it mount its root")
