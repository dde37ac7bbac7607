"""The link on PCI cards, and on ports that ACPI describes."""

import re
import struct
import subprocess
from contextlib import closing

import pytest

from tests.boot.efi_guest import PROGRAM, TIMEOUT, guest_machine, run_guest
from tests.boot.guest import catch_up, of_type, sh
from tests.boot.install.disks import LINK, boot
from tests.boot.install.mapped_card import SCRATCH, MappedCard
from tests.python.installing.volumes import make_disk
from underwatch import Machine, MachineError, install, make_image, read_log
from underwatch.emulator import parts
from underwatch.emulator.qemu_program import qemu_command
from underwatch.installing.loaders import OWN

pytestmark = pytest.mark.full

QEMU = {"emulator": "qemu", "baud": 115200}
MEMORY, PORTS = 0, 1
SERIAL, USB, PL011 = 0x8000, 0x8002, 3
CARD = "/sys/bus/pci/devices/0000:00:08.0"


def generic_address(space, bits, address):
    return struct.pack("<BBBBQ", space, bits, 0, {8: 1, 32: 3}[bits], address)


def table(folder, signature, revision, body):
    """QEMU adds the header."""
    (folder / signature).write_bytes(body)
    return ["-acpitable", f"sig={signature},rev={revision},data={folder / signature}"]


def spcr(folder, place, clock=0):
    return table(folder, "SPCR", 3, struct.pack("<4x12s24xI", place, clock))


def dbg2(folder, *devices):
    body = struct.pack("<II", 44, len(devices))
    for kind, subtype, place in devices:
        fields = (40, 1, 2, 38, kind, subtype, 22, 34, place, 8, b".")
        body += struct.pack("<xHBHH4xHH2xHH12sI2s", *fields)
    return table(folder, "DBG2", 0, body)


@pytest.mark.parametrize("baud", [115200, 921600, 3906250, 1000000])
def test_the_clock_of_a_uart_is_measured(tmp_path, baud):
    """The last is no usual crystal, and is only as good as the measurement."""
    make_image(tmp_path / "stick", check=True, setting=LINK | {"uart_clock": "auto", "baud": baud})
    console = boot(tmp_path / "stick", "this machine is", emulator="bochs", baud=baud).console
    fastest = int(re.search(rf"ok +port: 0x2F8 at {baud} baud, of at most (\d+)", console)[1])
    assert fastest == pytest.approx(baud, rel=0.01 if baud == 1000000 else 0)


def test_a_card_carries_events_and_orders_and_the_guest_does_not_find_it():
    machine = QEMU | {"link_device": "pci-serial,addr=8", "timeout": TIMEOUT}
    with Machine(native=True, **machine) as native:
        port = int(sh(native, f"cat {CARD}/resource").split()[0], 16)
    with Machine(setting={"port": "pci", "uart_clock": "auto"}, **machine) as watched:
        assert sh(watched, f"echo 1 > /sys/bus/pci/rescan; ls {CARD} || true") == ""
        sh(watched, f"for i in 1 2 3; do printf @ | dd of=/dev/port bs=1 seek={port}; done")
        catch_up(watched)
        assert watched.status()["cpus"] == 1
    assert not of_type(watched.events, "lost", "alert")


def test_a_port_of_a_card_with_several_behind_a_bridge(tmp_path):
    devices = ["-device", "pcie-pci-bridge,id=bridge,addr=8"]
    devices += ["-chardev", f"file,id=third,path={tmp_path / 'link'}"]
    devices += ["-device", "pci-serial-4x,bus=bridge,addr=2,chardev3=third"]
    setting = {"port": "01:02.0", "card_port": 3, "next_options": "cpuid"}
    disk = make_disk(tmp_path / "disk", {"EFI/BOOT/BOOTX64.EFI": PROGRAM.read_bytes()})
    install(disk, setting=setting)
    boot(disk, cpus=2, qemu_arguments=devices, **QEMU)
    types = [event.type for event in read_log(tmp_path / "link")]
    assert (types[0], types[-1]) == ("boot", "shutdown")


@pytest.mark.parametrize("port", ["spcr", "dbg2"])
def test_acpi_names_the_port(tmp_path, port):
    """SPCR also has the clock, without which this speed would be refused."""
    place, other = generic_address(PORTS, 8, 0x1238), generic_address(PORTS, 8, 0x3F8)
    devices = [(USB, 0, other), (SERIAL, PL011, other), (SERIAL, 0, place)]
    run = run_guest(
        "cpuid",
        emulator="qemu",
        baud=921600 if port == "spcr" else 115200,
        strict_msrs=False,
        link_device="isa-serial,index=1,iobase=0x1238,irq=3",
        qemu_arguments=spcr(tmp_path, place, 14745600) + dbg2(tmp_path, *devices),
        setting={"port": port, "uart_clock": "auto"},
    )
    assert run.mark("end")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"port": "pci"}, "several PCI serial ports: set `port` to one, such as pci:00:08.0 or"),
        ({"port": "00:1f.0"}, "pci:00:1F.0 is no serial card"),
        ({"port": "00:08.0", "card_port": 2}, "port 2 of the card pci:00:08.0 was not found"),
        ({"port": "00:08.0", "baud": 230400, "uart_clock": "auto"}, "cannot make 230400 baud"),
        ({"port": "spcr"}, "no SPCR table names a 16550"),
        ({"port": "mmio:0x2000000"}, "mmio:0x2000000 is in RAM"),
    ],
)
def test_a_port_that_is_not_there_is_explained(setting, message):
    cards = ["-device", "pci-serial,addr=8", "-device", "pci-serial,addr=9"]
    machine = guest_machine(
        "greet", setting=setting, qemu_arguments=cards, strict_msrs=False, **QEMU
    )
    with pytest.raises(MachineError, match=message):
        machine.start()


def run_with_mapped_card(folder, width, port, script="", arguments=()):
    """The firmware's shell is the guest. A Machine cannot hand QEMU the card's socket."""
    files = {"guest.efi": PROGRAM.read_bytes()}
    files["startup.nsh"] = f"fs0:{OWN}\n{script}\nreset -s\n".encode()
    disk = make_disk(folder / "disk", files)
    install(disk, next="guest.efi", setting={"port": port, "next_options": "greet"}, start="manual")
    with closing(MappedCard(width)) as card:
        command = [
            *qemu_command(print),
            *("-nodefaults", "-display", "none", "-nic", "none", "-serial", "stdio"),
            *("-machine", "q35,memory-backend=ram", "-cpu", "max", "-global", "hpet.msi=on"),
            *("-object", "memory-backend-memfd,id=ram,size=256M"),  # The proxy wants it shared.
            *("-bios", parts.firmware(print), "-drive", f"file={disk},format=raw"),
            *("-device", f"x-pci-proxy-dev,id=card,addr=8,fd={card.far_end.fileno()}"),
            *arguments,
        ]
        console = subprocess.check_output(
            command, stdin=subprocess.DEVNULL, pass_fds=[card.far_end.fileno()], timeout=TIMEOUT
        )
    (folder / "link").write_bytes(card.sent)
    types = [event.type for event in read_log(folder / "link")]
    assert types[:1] + types[-1:] == ["boot", "shutdown"], console[-1000:]
    return card, console.decode(errors="replace")


def test_a_card_in_memory_with_registers_of_a_byte(tmp_path):
    card, _ = run_with_mapped_card(tmp_path, 1, "pci")
    assert b"underwatch: version" in card.sent


def test_a_port_in_memory_is_found_in_three_ways_and_kept_from_the_guest(tmp_path):
    address = run_with_mapped_card(tmp_path, 4, "pci")[0].address
    run_with_mapped_card(tmp_path, 4, f"mmio32:{address:#x}")
    scratch = f"mm {address + 4 * SCRATCH:x} {{}} -w 4 -MMIO -n"
    script = f"{scratch.format('77')}\n{scratch.format('')}"
    tables = spcr(tmp_path, generic_address(MEMORY, 32, address))
    card, console = run_with_mapped_card(tmp_path, 4, "spcr", script, tables)
    assert card.registers[SCRATCH] != 0x77
    assert re.search(r"-MMIO -n\s+0xFFFFFFFF", re.sub(r"\x1b\[[\d;]*m", "", console))
