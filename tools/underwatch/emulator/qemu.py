"""Runs a machine in QEMU, which emulates AMD-V, today's disk controllers and both IOMMUs."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from underwatch import host
from underwatch.emulator import parts
from underwatch.emulator.cache import Progress
from underwatch.emulator.hardware import (
    LINK_PORT,
    UART_CLOCKS_PER_BIT,
    Controller,
    Ending,
    Hardware,
    death,
)
from underwatch.emulator.options import Options
from underwatch.emulator.qemu_program import qemu_command
from underwatch.errors import UnderwatchError

ACCELERATORS = {
    # On one thread, a CPU that waits for another yields. On two, it may spin for a time slice.
    "tcg": ("-accel", "tcg,thread=single"),
    "threads": ("-accel", "tcg,thread=multi"),
    "icount": ("-accel", "tcg", "-icount", "shift=0"),  # An instruction is a tick, and 1 ns.
    "kvm": ("-accel", "kvm,kernel-irqchip=split"),
}
SERIAL_PORTS = {1: (0x3F8, 4), 2: (0x2F8, 3), 3: (0x3E8, 5), 4: (0x2E8, 7)}  # Address and IRQ.
NETWORK_CARD = "e1000,addr=2,mac=02:00:00:00:00:01,romfile="
FIRST_DISK_SLOT = 4
# As in Bochs, where the CD is the primary slave.
IDE_DISKS, IDE_CDROM = ("pata.0,unit=0", "pata.1,unit=0", "pata.1,unit=1"), "pata.0,unit=1"
AHCI_CDROM = "ide.5"
# QEMU exits with 0 at a reset too. Only a power-off passes this trace point.
POWER_OFF_TRACE = "qemu_system_shutdown_request"
KVM_DEVICE = "/dev/kvm"
KVM_NESTING = "module/kvm_*/parameters/nested"


class Qemu:
    # A busy host makes sound timers look broken, and all CPUs share one TSC without saying so.
    kernel_arguments = "no_timer_check tsc=reliable"

    def __init__(self, options: Options, progress: Progress) -> None:
        if options.accel == "kvm":
            check_kvm(needs_nesting=not options.native)
        self._options = options
        flavour = ".secboot" if options.secure_boot else ""
        self._firmware = parts.firmware(progress, f"OVMF/OVMF_CODE_4M{flavour}.fd")
        self._blank_variables = parts.firmware(progress, "OVMF/OVMF_VARS_4M.fd")
        self._command = qemu_command(progress)

    def check_cpu_model(self, name: str) -> None:
        """Features may follow the name, as in `max,la57=off`."""
        models = re.findall(r"^(?:x86| ) (\S+)", host.run(*self._command, "-cpu", "help"), re.M)
        if name.partition(",")[0] not in models:
            families = (model for model in models if not re.search(r"-v\d+$", model))
            raise UnderwatchError(
                f"there is no CPU model {name!r}: choose from {', '.join(families)}"
            )

    def configure(self, hardware: Hardware, folder: Path) -> list[str]:
        options = self._options
        has_ahci = hardware.controller == Controller.AHCI or (
            hardware.controller == Controller.NVME and hardware.cdrom is not None
        )
        command = [
            *self._command,
            *("-nodefaults", "-no-user-config", "-display", "none", "-nic", "none"),
            *ACCELERATORS[options.accel],
            *("-machine", f"q35,sata={_switch(has_ahci)}", "-m", str(hardware.memory)),
            *("-cpu", hardware.cpu_model, "-smp", str(hardware.cpus)),
            *("-global", "hpet.msi=on"),  # As real chipsets' can, it sends messages to a CPU.
            *("-trace", POWER_OFF_TRACE),
            *(() if hardware.restart else ("-no-reboot",)),
            *self._flash(folder),
            # It must come before the devices that it serves.
            *(("-device", f"{options.iommu}-iommu") if options.iommu else ()),
            *_disks(hardware, folder),
            *self._serial_ports(hardware),
            *_network(hardware),
            *options.qemu_arguments,
        ]
        (folder / "command").write_text("\n".join(command) + "\n")
        return command

    def ending(self, status: int, output: str) -> Ending:
        if status != 0 or "terminating on signal" in output:
            raise death(status, None, output)
        return Ending.POWER_OFF if POWER_OFF_TRACE in output else Ending.RESET

    def _flash(self, folder: Path) -> Iterator[str]:
        variables = Path(self._options.variables or folder / "blank-variables")
        if not variables.exists():
            shutil.copyfile(self._blank_variables, variables)
        yield from _drive(folder, "firmware", self._firmware, "if=pflash,readonly=on")
        yield from _drive(folder, "variables", variables, "if=pflash")
        if self._options.secure_boot:  # Then only the firmware's SMM code can write to the flash.
            yield from ("-global", "driver=cfi.pflash01,property=secure,value=on")

    def _serial_ports(self, hardware: Hardware) -> Iterator[str]:
        for number, port in hardware.serial_ports.items():
            address, irq = SERIAL_PORTS[number]
            device = f"isa-serial,index={number - 1},iobase={address:#x},irq={irq}"
            device += f",baudbase={port.clock // UART_CLOCKS_PER_BIT}"
            if number == LINK_PORT:
                device = self._options.link_device or device
            yield from ("-chardev", f"socket,id=com{number},fd={port.connection.fileno()}")
            yield from ("-device", f"{device},chardev=com{number}")


def check_kvm(needs_nesting: bool, sysfs: Path = Path("/sys")) -> None:
    if not os.access(KVM_DEVICE, os.R_OK | os.W_OK):
        raise UnderwatchError(f"cannot open {KVM_DEVICE}: join its group, or drop --accel kvm")
    nests = any(path.read_text().strip() in ("Y", "1") for path in sysfs.glob(KVM_NESTING))
    if needs_nesting and not nests:
        raise UnderwatchError(
            "this host's KVM does not nest: load kvm_intel or kvm_amd with nested=1, "
            "or drop --accel kvm"
        )


def _disks(hardware: Hardware, folder: Path) -> Iterator[str]:
    """Each has a place in the boot order, since the firmware starts no driver for the others."""
    is_ide = hardware.controller == Controller.IDE
    if is_ide:
        yield from ("-device", f"piix3-ide,id=pata,addr={FIRST_DISK_SLOT}")
    if hardware.cdrom:
        bus = IDE_CDROM if is_ide else AHCI_CDROM
        yield from _drive(folder, "cdrom", hardware.cdrom, "if=none,id=cdrom,media=cdrom")
        yield from ("-device", f"ide-cd,bus={bus},drive=cdrom,bootindex=0")
    for index, disk in enumerate(hardware.disks):
        name = f"disk{index}"
        device = {
            Controller.IDE: f"ide-hd,bus={IDE_DISKS[index]}",
            Controller.AHCI: f"ide-hd,bus=ide.{index}",
            Controller.NVME: f"nvme,addr={FIRST_DISK_SLOT + index}",
        }[hardware.controller]
        # The host's own cache outlives the emulator, so a flush need not wait for the host's disk.
        how = f"if=none,id={name},cache=unsafe,discard=unmap"
        yield from _drive(
            folder, name, disk.image, f"{how},snapshot={_switch(not disk.keeps_writes)}"
        )
        yield from ("-device", f"{device},drive={name},serial={name},bootindex={index + 1}")


def _network(hardware: Hardware) -> Iterator[str]:
    if hardware.network:
        yield from ("-netdev", f"socket,id=cable,fd={hardware.network.fileno()}")
    if hardware.network_card:
        yield from ("-device", NETWORK_CARD + (",netdev=cable" if hardware.network else ""))


def _drive(folder: Path, name: str, image: Path, how: str) -> tuple[str, str]:
    (folder / name).symlink_to(image.absolute())  # Spares us QEMU's quoting rules.
    return "-drive", f"file={name},format=raw,{how}"


def _switch(is_on: bool) -> str:
    return "on" if is_on else "off"
