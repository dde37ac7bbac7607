"""The seam between a machine and the emulator that runs it."""

import enum
import signal
import socket
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from underwatch.errors import MachineError

CONSOLE_PORT, LINK_PORT, AGENT_PORT = 1, 2, 4
UART_CLOCKS_PER_BIT = 16
STANDARD_BAUD = 115200


def uart_clock(baud: int) -> int:
    """A PC's own clock where that can give the speed, and else a faster card's."""
    return UART_CLOCKS_PER_BIT * (STANDARD_BAUD if STANDARD_BAUD % baud == 0 else baud)


class Ending(enum.StrEnum):
    """How a machine came to an end."""

    POWER_OFF = "power-off"
    RESET = "reset"
    STOPPED = "stopped"


class Controller(enum.StrEnum):
    """What the disks are attached to."""

    IDE = "ide"
    AHCI = "ahci"
    NVME = "nvme"

    def device(self, disk: int, partition: int | None = None) -> str:
        """The default guest's name for a disk, counted from 0, or for a partition of it."""
        if self is Controller.NVME:
            return f"/dev/nvme{disk}n1" + (f"p{partition}" if partition else "")
        return f"/dev/sd{string.ascii_lowercase[disk]}{partition or ''}"


class Disk(NamedTuple):
    image: Path
    keeps_writes: bool = True


class SerialPort(NamedTuple):
    connection: socket.socket
    clock: int


@dataclass(frozen=True, kw_only=True)
class Hardware:
    cpus: int
    cpu_model: str
    memory: int
    """In MiB."""
    strict_msrs: bool
    controller: Controller
    disks: Sequence[Disk]
    cdrom: Path | None
    """The firmware boots this if there is one, and else the first disk."""
    serial_ports: Mapping[int, SerialPort]
    """By their number: 1 is COM1."""
    network_card: bool
    """An Intel e1000."""
    network: socket.socket | None = None
    """Its cable, if it has one: each message is a frame."""
    restart: bool
    """Whether a reset boots the machine again, or ends it."""
    skip_idle_time: bool


class Emulator(Protocol):
    kernel_arguments: str
    """What Linux should be told about this emulator."""

    def check_cpu_model(self, name: str) -> None: ...

    def configure(self, hardware: Hardware, folder: Path) -> list[str]:
        """Writes what it needs into `folder`, and returns the command to run there."""

    def ending(self, status: int, output: str) -> Ending:
        """Interprets an exit status. Raises MachineError if the emulator itself failed."""


def death(status: int, reason: str | None, output: str) -> MachineError:
    """For an emulator that has failed. Without a `reason` its last line must do."""
    if status < 0:
        reason = f"signal {-status} ({signal.strsignal(-status)})"
    reason = reason or output.strip().rpartition("\n")[2] or f"status {status}"
    return MachineError(f"the emulator died: {reason}; UNDERWATCH_KEEP=FOLDER keeps its log")
