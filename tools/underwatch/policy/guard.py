"""Read-only and append-only files, which root cannot change. All is decided in the hypervisor."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.orders.services import split_names
from underwatch.policy import paths
from underwatch.policy.mappings import writably_mapped
from underwatch.policy.paths import Identity, identity
from underwatch.probes import Hit, Probes, lift
from underwatch.text import suggest

NAME = "guard"
DETOURS = ("modules", "kexec", "raw-memory", "raw-disk")
_APPEND_ONLY, _READ_ONLY = 1, 3  # So that the stricter wins, where `within` joins them.
_ANY_DEVICE, _LOOP_MAJOR, _MINOR_BITS = 0, 7, 20

_FLAGS = {"IOCB_APPEND": 0x10, "MAP_SHARED": 1, "F_SETFL": 4, "IOC_READ": 2, "SG_MAJOR": 21}
_FLAGS |= {"MS_REMOUNT": 0x20, "MS_BIND": 0x1000, "MS_PROPAGATION": 0xF << 17}
# TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX, FIBMAP, FIGETBSZ, FS_IOC_FIEMAP; and
# HDIO_GETGEO, BLKROGET, BLKGETSIZE, BLKFLSBUF, BLKSSZGET, BLKPBSZGET.
_QUERIES = "0x5401, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451, 1, 2, 0xC020660B"
_DISK_QUERIES = "0x301, 0x125E, 0x1260, 0x1261, 0x1268, 0x127B"
# These change a second file, named in memory that another thread could rewrite: the ioctls with
# which ext4, XFS and F2FS move blocks between files.
_SWAPS = "0xC028660F, 0xC0C0586D, 0x40285881, 0xC020F509"
# SG_IO, HDIO_DRIVE_TASK, HDIO_DRIVE_CMD, SCSI_IOCTL_SEND_COMMAND, and NVMe's pass-through.
_COMMANDS = (
    "cmd in (0x2285, 0x31E, 0x31F) or cmd == 1 and file.f_inode.i_mode & S_IFMT != S_IFREG"
    " or 0x4E41 <= cmd & 0xFFFF <= 0x4E49 and cmd >> 30"
)


@dataclass
class _Targets:
    guarded: dict[Identity, int] = field(default_factory=dict)
    pinned: set[Identity] = field(default_factory=set)
    """The folders and links on the way to them, which must stay in their places."""
    devices: set[int] = field(default_factory=set)
    file_systems: set[int] = field(default_factory=set)


def check_detours(names: Iterable[str]) -> list[str]:
    for name in (names := split_names(names)):
        if name not in DETOURS:
            raise UnderwatchError(f"`{name}` cannot be allowed: {suggest(name, DETOURS)}")
    return names


def guard(
    guest: Guest, read_only: Iterable[str], append_only: Iterable[str], allow: Iterable[str]
) -> None:
    """Adds to what is guarded already. `allow` replaces what was allowed."""
    wanted = dict.fromkeys(_listed(append_only), _APPEND_ONLY) | dict.fromkeys(
        _listed(read_only), _READ_ONLY
    )
    allowed = check_detours(allow)
    if not wanted:
        raise UnderwatchError("there is nothing to guard: give --read-only or --append-only a path")
    with guest.probes(NAME) as probes:
        guarded, pinned, devices = map(probes.table, ("guarded", "pinned", "devices"))
        probes.define(**paths.FLAGS, **_FLAGS, READ_ONLY=_READ_ONLY)

        targets = probes.run(lambda hit: _find(hit, wanted))

        def fill_tables(hit: Hit) -> None:
            _check_mappings(hit, targets, "raw-disk" not in allowed)
            earlier = guarded.read()
            pinned.update(dict.fromkeys(targets.pinned, 1))
            devices.update(dict.fromkeys(targets.devices, 1))
            guarded.update({key: n | earlier.get(key, 0) for key, n in targets.guarded.items()})

        # The probes take seconds to cross a slow link, so the guest is not held for those.
        with probes.replacing():
            _guard_content(probes)
            _guard_names(probes)
            _guard_detours(probes, allowed)
            probes.run(fill_tables)


def lift_guard(guest: Guest) -> bool:
    return lift(guest, NAME)


def _listed(given: Iterable[str]) -> list[str]:
    return [paths.check_path(str(path)) for path in ([given] if isinstance(given, str) else given)]


def _find(hit: Hit, wanted: dict[str, int]) -> _Targets:
    paths.check_root_is_mounted(hit)
    targets = _Targets()
    for step in {str(step) for path in wanted for step in (path, *PurePosixPath(path).parents)}:
        with paths.look_up(hit, step, follow=False) as found:
            targets.pinned |= {paths.identify(hit, each) for each in paths.ancestors(hit, found)}
    for path, mode in wanted.items():
        with paths.look_up(hit, path) as found:
            targets.pinned |= {paths.identify(hit, each) for each in paths.ancestors(hit, found)}
            key = paths.identify(hit, found.dentry)
            targets.guarded[key] = mode | targets.guarded.get(key, 0)
            targets.file_systems.add(paths.of_dentry(hit, found.dentry, "d_sb"))
    for each in targets.file_systems:
        targets.devices |= _devices_under(hit, f'cast("struct super_block *", {each})')
    return targets


def _devices_under(hit: Hit, file_system: str) -> set[int]:
    """The partition and its disk. Under a stack of devices, any may hold the data."""
    disk = f"{file_system}.s_bdev.bd_disk"
    if not hit[f"{file_system}.s_bdev"]:
        return (
            {_ANY_DEVICE} if hit[f"{file_system}.s_type.fs_flags & 1"] else set()
        )  # It needs one.
    if hit[f"{disk}.fops.submit_bio or {disk}.major == {_LOOP_MAJOR}"]:
        return {_ANY_DEVICE}
    return {hit[f"{file_system}.s_bdev.bd_dev"], hit[f"{disk}.part0.bd_dev"]}


def _check_mappings(hit: Hit, targets: _Targets, guards_disks: bool) -> None:
    """A store through a mapping makes no call that could be refused."""
    for name, keys in writably_mapped(
        hit, targets.file_systems, targets.devices if guards_disks else set()
    ):
        if not keys or not keys.isdisjoint(targets.guarded):
            raise UnderwatchError(
                f"a process has {name} mapped for writing, which no guard can stop: end it first"
            )


def _refuse(probes: Probes, function: str, when: str, action: str, file: str = "") -> None:
    """Leaves out a function that this kernel was built without."""
    if function in probes.kernel.symbols or function not in _OPTIONAL:
        show = f"path({file})" if file else ""
        detail = f"refused to {action}" + (" a guarded file" if file and " " not in action else "")
        probes.add(function, when=when, show=show, returns="-EPERM", alert=NAME, detail=detail)


_OPTIONAL = (
    *paths.NEWER,
    "security_file_ioctl_compat",
    "security_uring_cmd",
    "write_mem",
    "mmap_mem",
    "write_port",
)


def _guard_content(probes: Probes) -> None:
    def mode(file: str) -> str:
        return f"within({file}.f_path.dentry, guarded)"

    def unless_appending(file: str, appends: str) -> str:
        return f"{mode(file)} & (2 if {appends} else 1)"

    appends, is_writable = "file.f_flags & O_APPEND", "file.f_mode & FMODE_WRITE"
    opens = f"{is_writable} and {unless_appending('file', appends)}"
    writes = unless_appending("iocb.ki_filp", "iocb.ki_flags & IOCB_APPEND")
    maps = f"flags & MAP_SHARED and file and {is_writable} and {mode('file')}"
    stops_appending = f"cmd == F_SETFL and {appends} and not arg & O_APPEND and {mode('file')}"
    controls = f"cmd >> 30 != IOC_READ and cmd not in ({_QUERIES}) and {mode('file')}"
    _refuse(probes, "security_file_open", opens, "open a guarded file for writing", "file")
    _refuse(probes, "generic_write_checks", writes, "write", "iocb.ki_filp")
    _refuse(probes, "security_mmap_file", maps, "map", "file")
    _refuse(probes, "security_file_fcntl", stops_appending, "alter", "file")
    _refuse(probes, "vfs_fallocate", mode("file"), "alter", "file")
    for function in ("vfs_clone_file_range", "vfs_copy_file_range"):
        _refuse(probes, function, mode("file_out"), "write", "file_out")
    for function in ("security_file_ioctl", "security_file_ioctl_compat"):
        _refuse(probes, function, f"cmd in ({_SWAPS}) or {controls}", "alter", "file")
    for function, dentry, action in paths.CHANGES:
        _refuse(probes, function, f"within({dentry}, guarded)", action, dentry)


def _guard_names(probes: Probes) -> None:
    def is_fixed(dentry: str) -> str:
        inode = f"{dentry}.d_inode"
        return f"({inode} and pinned[{identity(inode)}] or within({dentry}, guarded))"

    for function, dentry, action in paths.REMOVALS:
        _refuse(probes, function, is_fixed(dentry), action, dentry)
    for function, dentry, _ in paths.CREATIONS:
        when = f"within({dentry}, guarded) == READ_ONLY"
        _refuse(probes, function, when, "create a file in a guarded folder", dentry)

    def mount_point(vfsmount: str) -> str:
        return f'container_of({vfsmount}, "struct mount", "mnt").mnt_mountpoint'

    action = "change the mounts on the way to a guarded file"
    covers = "not flags & MS_REMOUNT and (flags & MS_BIND or not flags & MS_PROPAGATION)"
    _refuse(probes, "security_sb_mount", f"{covers} and {is_fixed('path.dentry')}", action, "path")
    _refuse(probes, "security_move_mount", is_fixed("to_path.dentry"), action, "to_path")
    point = mount_point("old_path.mnt")
    _refuse(
        probes,
        "do_move_mount",
        f"pinned[{identity(f'{point}.d_inode')}] and {point} != old_path.dentry",
        action,
        "old_path",
    )
    _refuse(probes, "security_sb_umount", is_fixed(mount_point("mnt")), action, mount_point("mnt"))
    is_first = 'current.nsproxy.mnt_ns == variable("init_nsproxy", "struct nsproxy").mnt_ns'
    _refuse(probes, "security_sb_pivotroot", is_first, action, "new_path")


def _guard_detours(probes: Probes, allowed: list[str]) -> None:
    loads = {
        "modules": ("LOADING_MODULE", "READING_MODULE", "load a module"),
        "kexec": ("LOADING_KEXEC_IMAGE", "READING_KEXEC_IMAGE", "load another kernel"),
    }
    for name, (loading, reading, action) in loads.items():
        if name not in allowed:
            _refuse(probes, "security_kernel_load_data", f"id == {loading}", action)
            _refuse(probes, "security_kernel_read_file", f"id == {reading}", action, "file")
    if "raw-memory" not in allowed:
        # All that the kernel's own lockdown would refuse, but for what has its own rule above.
        others = ("MODULE_SIGNATURE", "MODULE_PARAMETERS", "KEXEC", "DEBUGFS", "HIBERNATION")
        excepted = ", ".join(f"LOCKDOWN_{name}" for name in others)
        when = f"what < LOCKDOWN_INTEGRITY_MAX and what not in ({excepted})"
        action = "give raw access to memory or ports"
        _refuse(probes, "security_locked_down", when, action)
        probes.add("security_locked_down if what == LOCKDOWN_HIBERNATION return -EPERM")
        for function in ("write_mem", "mmap_mem", "write_port"):
            _refuse(probes, function, "1", action)
    if "raw-disk" not in allowed:
        _guard_disks(probes)


def _guard_disks(probes: Probes) -> None:
    def is_disk(file: str) -> str:
        inode = f"{file}.f_inode"
        return f"{inode}.i_mode & S_IFMT == S_IFBLK and (devices[{inode}.i_rdev] or devices[0])"

    action, inode = "write to a guarded file's disk", "file.f_inode"
    is_sg = f"{inode}.i_mode & S_IFMT == S_IFCHR and {inode}.i_rdev >> {_MINOR_BITS} == SG_MAJOR"
    writable = f"file.f_mode & FMODE_WRITE and ({is_disk('file')} or {is_sg})"
    _refuse(probes, "security_file_open", writable, action, "file")
    _refuse(probes, "blkdev_write_iter", is_disk("iocb.ki_filp"), action, "iocb.ki_filp")
    _refuse(probes, "blkdev_mmap", writable, action, "file")
    _refuse(probes, "blkdev_fallocate", writable, action, "file")
    _refuse(probes, "security_uring_cmd", "1", "pass a command to a device")
    controls = f"cmd >> 30 != IOC_READ and cmd not in ({_QUERIES}, {_DISK_QUERIES})"
    for function in ("security_file_ioctl", "security_file_ioctl_compat"):
        when = f"{_COMMANDS} or {is_disk('file')} and {controls}"
        _refuse(probes, function, when, "pass a command to a disk", "file")
