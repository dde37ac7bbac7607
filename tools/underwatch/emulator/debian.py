"""Debian packages, fetched with the host's apt and unpacked without root or their scripts."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from underwatch import host
from underwatch.emulator.cache import Scratch, area, locked
from underwatch.errors import UnderwatchError

# With an empty status file apt takes nothing as installed, and so fetches every dependency.
APT_SETTINGS = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
APT::Cmd::Pattern-Only "true";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Acquire::Languages "none";
Debug::NoLocking "true";
Dir::Cache "{scratch}";
Dir::Cache::archives "{scratch}";
Dir::State::extended_states "{scratch}/extended_states";
Dir::State::status "/dev/null";
"""

MERGED_FOLDERS = ("bin", "lib", "lib64", "sbin")


class _Apt:
    """Downloads into `folder`, by the host's package lists or else by those in `lists`."""

    def __init__(self, folder: Path, lists: Path | None = None) -> None:
        settings = APT_SETTINGS.format(scratch=folder)
        if lists:
            settings += f'Dir::State::lists "{lists}";\n'
        (folder / "apt.conf").write_text(settings)
        (folder / "partial").mkdir(exist_ok=True)
        self._folder = folder

    def run(self, program: str, *arguments: str) -> str:
        return host.run(program, "-c", "apt.conf", "-q", *arguments, cwd=self._folder)


def _unpack(what: str, download: Callable[[_Apt], object], tree: Path) -> None:
    host.require("apt-get", "dpkg-deb", "xz")
    with Scratch() as scratch:
        try:
            download(_Apt(scratch))
        except host.ToolError:
            _download_by_fresh_lists(what, download, scratch)
        merge_usr(tree)
        for package in sorted(scratch.glob("*.deb")):
            # Through tar, since dpkg-deb itself would replace the links into /usr with folders.
            host.run("sh", "-c", 'dpkg-deb --fsys-tarfile "$0" > data.tar', package, cwd=scratch)
            options = ("--no-same-owner", "--keep-directory-symlink")
            host.run("tar", "-xpf", scratch / "data.tar", *options, cwd=tree)


def _download_by_fresh_lists(what: str, download: Callable[[_Apt], object], scratch: Path) -> None:
    """The host's lists may be absent or name versions that are gone, and only root renews them."""
    for partial_result in scratch.glob("*.deb"):
        partial_result.unlink()
    lists = area("apt-lists")
    (lists / "partial").mkdir(exist_ok=True)
    apt = _Apt(scratch, lists)
    with locked(lists.with_name(".apt-lists.lock")):
        with suppress(host.ToolError):  # One broken repository need not be the one we want.
            apt.run("apt-get", "update")
        try:
            download(apt)
        except host.ToolError as error:
            raise UnderwatchError(
                f"cannot download {what} ({error}): "
                "check the name, and that apt can reach a mirror of Debian 12 for amd64"
            ) from None


def merge_usr(tree: Path) -> None:
    """Gives a tree Debian's layout, in which /bin and its like are links into /usr."""
    host.run("mkdir", "--parents", *(tree / "usr" / name for name in MERGED_FOLDERS))
    for name in MERGED_FOLDERS:
        (tree / name).symlink_to(f"usr/{name}")


def unpack_alone(name: str, tree: Path) -> None:
    _unpack(name, lambda apt: apt.run("apt-get", "download", name), tree)


def unpack_with_dependencies(names: Sequence[str], tree: Path) -> None:
    command = ("apt-get", "install", "--download-only", "--yes", *names)
    _unpack(", ".join(names), lambda apt: apt.run(*command), tree)


def unpack_kernel(metapackage: str, tree: Path) -> None:
    """Unpacks the kernel that a metapackage stands for today."""

    def download(apt: _Apt) -> None:
        dependencies = apt.run("apt-cache", "depends", metapackage)
        if not (found := re.search(r"Depends: (linux-image-\S+)", dependencies)):
            raise host.ToolError("apt knows no such kernel")
        apt.run("apt-get", "download", found[1])

    _unpack(metapackage, download, tree)
