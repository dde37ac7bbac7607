"""Finds QEMU: the host's, or else Debian's, unpacked in the cache so that root is not needed."""

from underwatch import host
from underwatch.emulator import parts
from underwatch.emulator.cache import Progress

PROGRAM = "qemu-system-x86_64"
PACKAGE = "qemu-system-x86"


def qemu_command(progress: Progress) -> list[str]:
    """The words that start QEMU, to which its options are added."""
    if installed := host.find(PROGRAM):
        return [installed]
    tree = parts.packages([PACKAGE], progress)
    libraries = tree / "usr/lib/x86_64-linux-gnu"
    return [
        *("env", f"QEMU_MODULE_DIR={libraries / 'qemu'}"),
        *(str(libraries / "ld-linux-x86-64.so.2"), "--library-path", str(libraries)),
        *(str(tree / "usr/bin" / PROGRAM), "-L", str(tree / "usr/share/qemu")),
    ]
