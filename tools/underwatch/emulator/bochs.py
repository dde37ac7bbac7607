"""Runs a machine in Bochs, which emulates VT-x."""

import re
import string
import subprocess
from pathlib import Path

from underwatch.emulator import parts
from underwatch.emulator.bochs_build import ensure_bochs
from underwatch.emulator.cache import Progress
from underwatch.emulator.hardware import Ending, Hardware, SerialPort, death
from underwatch.errors import UnderwatchError
from underwatch.paths import data_file

DISK_SLOTS = ("ata0-master", "ata1-master", "ata1-slave")
CDROM_SLOT = "ata0-slave"
NETWORK_CARD = "e1000: enabled=1, mac=02:00:00:00:00:01, ethmod=null"
ENDINGS = {0: Ending.POWER_OFF, 3: Ending.RESET}


class Bochs:
    kernel_arguments = "intel_pstate=disable"  # It has no clock speeds to choose from.

    def __init__(self, progress: Progress) -> None:
        self._firmware = parts.firmware(progress)
        self._program = ensure_bochs(progress)

    def check_cpu_model(self, name: str) -> None:
        listing = subprocess.run([self._program, "--help", "cpu"], capture_output=True, text=True)
        models = re.findall(r"^[a-z]\w+$", listing.stdout + listing.stderr, re.MULTILINE)
        if name not in models:
            raise UnderwatchError(
                f"there is no CPU model {name!r}: choose from {', '.join(models)}"
            )

    def configure(self, hardware: Hardware, folder: Path) -> list[str]:
        def near(name: str, path: Path) -> str:
            # Spares us Bochs's quoting rules, and keeps its lock files out of the user's folders.
            (folder / name).symlink_to(path.absolute())
            return name

        disks = [
            f'{slot}: type=disk, path="{near(slot, disk.image)}", '
            + ("mode=flat" if disk.keeps_writes else f'mode=volatile, journal="{slot}"')
            for slot, disk in zip(DISK_SLOTS, hardware.disks, strict=False)
        ]
        if hardware.cdrom:
            path = near(CDROM_SLOT, hardware.cdrom)
            disks.append(f'{CDROM_SLOT}: type=cdrom, path="{path}", status=inserted')
        cable = f", ethdev={hardware.network.fileno()}" if hardware.network else ""
        settings = string.Template(data_file("bochs/bochsrc").read_text()).substitute(
            {f"com{number}": _port(hardware.serial_ports.get(number)) for number in range(1, 5)},
            cpus=hardware.cpus,
            model=hardware.cpu_model,
            memory=hardware.memory,
            firmware=near("firmware", self._firmware),
            msrs=near("msrs", data_file("bochs/msrs.def")),
            ignore_bad_msrs=int(not hardware.strict_msrs),
            log="-",
            idle="follow" if hardware.network else "skip" if hardware.skip_idle_time else "wait",
            exit_on_reset=int(not hardware.restart),
            disks="\n".join(disks),
            network_card=NETWORK_CARD + cable if hardware.network_card else "",
        )
        (folder / "bochsrc").write_text(settings)
        return [str(self._program), "-q", "-f", "bochsrc"]

    def ending(self, status: int, output: str) -> Ending:
        if status in ENDINGS:
            return ENDINGS[status]
        found = re.search(r">>PANIC<< (.*)", output)
        raise death(status, found[1] if found else None, output)


def _port(port: SerialPort | None) -> str:
    if port is None:
        return "enabled=0"
    return f"enabled=1, mode=fd, dev={port.connection.fileno()}, clock={port.clock}"
