"""This machine's boot entries for one of its partitions, by way of efibootmgr."""

import os
import re
from pathlib import Path
from typing import NamedTuple, Self

from underwatch import host
from underwatch.errors import UnderwatchError
from underwatch.installing.volumes import Folder, Volume

LABEL = "Underwatch"
_VARIABLES = Path("/sys/firmware/efi/efivars")
_SECURE_BOOT = _VARIABLES / "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


class Entry(NamedTuple):
    number: str
    is_active: bool
    place: str
    """Its device path, in lower case."""

    def starts(self, path: str) -> bool:
        return path.lower() in self.place


class BootMenu(NamedTuple):
    order: list[str]
    next: str | None
    entries: list[Entry]
    """Just those on the partition, in the order in which the firmware tries them."""

    @classmethod
    def parse(cls, listing: str, partition_id: str) -> Self:
        fields = dict(re.findall(r"^(BootOrder|BootNext): (\S+)", listing, re.MULTILINE))
        order = re.findall(r"\w{4}", fields.get("BootOrder", ""))
        rows = re.findall(r"^Boot([0-9A-F]{4})([* ]) .*\t(.*)", listing, re.MULTILINE)
        entries = [Entry(number, mark == "*", place.lower()) for number, mark, place in rows]
        entries = [entry for entry in entries if f",gpt,{partition_id}," in entry.place]
        entries.sort(key=lambda entry: [*order, entry.number].index(entry.number))
        return cls(order, fields.get("BootNext"), entries)

    def starting(self, path: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.starts(path)]


class Firmware:
    def __init__(self, partition: Path) -> None:
        """Takes the partition's folder in sysfs."""
        host.require("efibootmgr", "lsblk")
        self._disk = f"/dev/{partition.parent.name}"
        self._number = (partition / "partition").read_text().strip()
        self._id = host.run("lsblk", "-dno", "PARTUUID", f"/dev/{partition.name}").strip().lower()

    @classmethod
    def of(cls, volume: Volume) -> Self | None:
        """None unless the volume is a mounted partition, on a machine that booted by UEFI."""
        if not (isinstance(volume, Folder) and volume.root.resolve().is_mount()):
            return None
        device = volume.root.stat().st_dev
        partition = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}").resolve()
        if not (any(_VARIABLES.glob("*")) and (partition / "partition").exists()):
            return None
        firmware = cls(partition)
        return firmware if re.fullmatch(r"[0-9a-f-]{36}", firmware._id) else None

    @property
    def enforces_signatures(self) -> bool:
        return _SECURE_BOOT.exists() and _SECURE_BOOT.read_bytes().endswith(b"\1")

    def menu(self) -> BootMenu:
        return BootMenu.parse(self._run("--verbose"), self._id)

    def create(self, path: str) -> None:
        """It is not yet in the boot order."""
        place = ("--disk", self._disk, "--part", self._number, "--loader", path)
        self._run("--create-only", "--label", LABEL, *place)

    def put_first(self, path: str) -> None:
        number = self._activate(path)
        others = [each for each in self.menu().order if each != number]
        self._run("--bootorder", ",".join([number, *others]))

    def try_once(self, path: str) -> None:
        self._run("--bootnext", self._activate(path))

    def delete(self, number: str) -> None:
        if self.menu().next == number:
            self._run("--delete-bootnext")
        self._run("--bootnum", number, "--delete-bootnum")

    def _activate(self, path: str) -> str:
        if not (entries := self.menu().starting(path)):
            raise UnderwatchError("the firmware did not keep the entry: add one in its setup")
        if not entries[0].is_active:
            self._run("--bootnum", entries[0].number, "--active")
        return entries[0].number

    def _run(self, *arguments: str) -> str:
        try:
            return host.run("efibootmgr", *arguments)
        except host.ToolError as error:
            raise UnderwatchError(f"{error}: repeat the command as root") from None
