"""The default guest's root file system."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from underwatch import host
from underwatch.errors import UnderwatchError
from underwatch.gpt import Extent
from underwatch.paths import locate

BLOCK = 4096
FREE_SPACE = 2 << 30

FOLDERS = {
    **dict.fromkeys(("dev", "etc", "home", "mnt", "proc", "run", "sys", "usr/local/bin"), 0o755),
    "root": 0o700,
    "tmp": 0o1777,
    "var/tmp": 0o1777,
}
FILES = {
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/passwd": "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/sh\n",
}


class RootTree:
    """The guest's files, gathered in a host folder.

    Most are hard links into the cache, so a file is replaced and never written to.
    """

    def __init__(self, folder: Path, layers: Iterable[Path]) -> None:
        self.folder = folder
        folder.mkdir()
        for layer in layers:
            host.run("cp", "--archive", "--link", "--remove-destination", f"{layer}/.", folder)
        for image in folder.glob("boot/vmlinuz-*"):  # It boots from the other partition.
            image.unlink()
        for name, mode in FOLDERS.items():
            self._make_folder(PurePosixPath(name)).chmod(mode)
        for name, text in FILES.items():
            self.write(name, text)
        folder.chmod(0o755)

    def locate(self, path: PurePosixPath) -> Path:
        return locate(self.folder, path)

    def copy_in(self, source: Path, target: str) -> None:
        """A folder's content goes to `target`. So does a file, or into it if that is a folder."""
        path = PurePosixPath(target)
        try:
            if not source.is_dir() and (target.endswith("/") or self.locate(path).is_dir()):
                path /= source.name
            self._copy(source.resolve(), path)
        except OSError as error:
            raise UnderwatchError(
                f"cannot copy {source} to {target} in the guest ({error.strerror}): check both"
            ) from None

    def install(self, program: Path, target: str) -> None:
        """Package installers do not all keep a data file's permissions."""
        shutil.copyfile(program, self._vacate(PurePosixPath(target))).chmod(0o755)

    def write(self, target: str, text: str) -> None:
        path = self._vacate(PurePosixPath(target))
        path.write_text(text)
        path.chmod(0o644)

    def link(self, target: str, path: str) -> None:
        self._vacate(PurePosixPath(path)).symlink_to(target)

    def _copy(self, source: Path, target: PurePosixPath) -> None:
        if source.is_symlink():
            self._vacate(target).symlink_to(source.readlink())
        elif source.is_file():
            shutil.copy2(source, self._vacate(target))
        elif source.is_dir() and source != self.folder.parent.resolve():
            is_new = not self.locate(target).exists()
            folder = self._make_folder(target)
            if is_new:
                folder.chmod(source.stat().st_mode | 0o700)
            for child in source.iterdir():
                self._copy(child, target / child.name)

    def _make_folder(self, path: PurePosixPath) -> Path:
        folder = self.locate(path)
        for step in (*reversed(folder.parents), folder):
            if not step.is_dir():
                step.mkdir()
                step.chmod(0o755)  # Whatever the user's umask.
        return folder

    def _vacate(self, path: PurePosixPath) -> Path:
        place = self._make_folder(path.parent) / path.name
        place.unlink(missing_ok=True)
        return place

    def size_needed(self) -> int:
        used = int(host.run("du", "--summarize", "--bytes", self.folder).split()[0])
        return 2 * used + FREE_SPACE

    def write_ext4(self, image: Path, extent: Extent) -> None:
        """Writes the tree, owned by root, into a part of the image that is still all zeros."""
        # With the inode tables known to be zero, no kernel thread works on them after boot.
        extended = f"offset={extent.offset},assume_storage_prezeroed=1,nodiscard,no_copy_xattrs"
        options = ("-q", "-F", "-t", "ext4", "-L", "root", "-b", str(BLOCK), "-E", extended)
        blocks = str(extent.size // BLOCK)
        host.run("mke2fs", *options, "-d", self.folder, image.name, blocks, cwd=image.parent)

        # mke2fs keeps the host's owners. It numbers inodes from 1 without gaps.
        volume = f"{image.name}?offset={extent.offset}"
        summary = host.run("debugfs", "-R", "stats -h", volume, cwd=image.parent)
        counts = dict(re.findall(r"^(Inode count|Free inodes|First inode):\s+(\d+)", summary, re.M))
        last = int(counts["Inode count"]) - int(counts["Free inodes"])
        inodes = range(int(counts["First inode"]), last + 1)
        script = "".join(f"sif <{inode}> uid 0\nsif <{inode}> gid 0\n" for inode in inodes)
        host.run("debugfs", "-w", "-f", "-", volume, cwd=image.parent, stdin=script)
