"""A stock kernel with its DWARF, from Debian's debug package."""

from pathlib import Path

from tests.boot.hardware import stock_kernel
from underwatch import host
from underwatch.emulator import debian, parts
from underwatch.emulator.cache import Scratch, cached

# The modules make up most of the package, so only one member is taken from the stream.
EXTRACT = 'dpkg-deb --fsys-tarfile "$0" | tar --extract --occurrence --to-stdout "$1" > vmlinux'


def vmlinux_with_dwarf(kernel: str) -> Path:
    """For the release that the machine boots, which need not be Debian's newest."""
    release = parts.kernel_release(stock_kernel(kernel).image)
    package = f"linux-image-{release}-dbg"

    def download(apt: debian._Apt) -> None:
        apt.run("apt-get", "download", package)

    def fill(tree: Path) -> None:
        host.require("apt-get", "dpkg-deb")
        with Scratch() as scratch:
            try:
                download(debian._Apt(scratch))
            except host.ToolError:
                debian._download_by_fresh_lists(package, download, scratch)
            (archive,) = scratch.glob("*.deb")
            member = f"./usr/lib/debug/boot/vmlinux-{release}"
            host.run("sh", "-c", EXTRACT, archive, member, cwd=tree)

    return cached(f"dwarf-{release}", f"fetching {package}", fill, print) / "vmlinux"
