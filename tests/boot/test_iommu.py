"""Root aims QEMU's `edu` device at the hypervisor. The machine's RAM, as a file, is the truth."""

import mmap
import re
from contextlib import contextmanager

import pytest

from tests.boot.guest import BUILD, catch_up, of_type, sh
from underwatch import Machine
from underwatch.emulator.assembly import HYPERVISOR_MIB

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("iommu")]

MEMORY, POOL = 256, 128  # MiB. Half of such a pool is in annexes.
MOST_FOR_FIRMWARE = 4 << 20  # Of reserved memory in one piece.
NAMES = {"intel": "vt-d", "amd": "amd-vi"}
TABLES = {"intel": "DMAR", "amd": "IVRS"}
REGISTERS = {"intel": 0xFED90000, "amd": 0xFED80000}
EDU = "0000:00:0a.0"
EDU_BUFFER, TO_DEVICE, FROM_DEVICE = 0x40000, 1, 3
SPARE = 0x8000  # Linux leaves its first MiB alone.
PATTERN = b"put here by DMA."
ECAM, HOST_BRIDGE_WINDOW = 0xB0000000, 0x60
BAR = 0x10


class Bench:
    def __init__(self, machine, ram):
        self.machine, self.ram = machine, ram
        self.image = int(machine.wait_for("boot").reserved_base, 16)
        folder = f"/sys/bus/pci/devices/{EDU}"
        sh(machine, f"printf '\\6' | dd of={folder}/config bs=1 seek=4 conv=notrunc")
        self.bar = int(sh(machine, f"head -c 18 {folder}/resource"), 16)

    def read(self, address):
        return self.ram[address : address + len(PATTERN)]

    def transfer(self, source, target, command):
        values = {0x80: source, 0x88: target, 0x90: len(PATTERN), 0x98: command}
        script = "".join(f"devmem {self.bar + at} 64 {value}; " for at, value in values.items())
        is_busy = f"[ $(($(devmem {self.bar + 0x98} 32) & 1)) = 1 ]"
        sh(self.machine, f"{script} while {is_busy}; do usleep 20000; done")

    def write_by_dma(self, address):
        self.ram[SPARE : SPARE + len(PATTERN)] = PATTERN
        self.transfer(SPARE, EDU_BUFFER, TO_DEVICE)
        self.transfer(EDU_BUFFER, address, FROM_DEVICE)

    def read_by_dma(self, address):
        self.transfer(address, EDU_BUFFER, TO_DEVICE)
        self.transfer(EDU_BUFFER, SPARE, FROM_DEVICE)
        return self.read(SPARE)

    def annex(self):
        """An address in one. Linux may list it as one range with the rest of our memory."""
        boot, listing = self.machine.wait_for("boot"), sh(self.machine, "cat /proc/iomem")
        pages = [
            page
            for start, end in re.findall(r"^(\w+)-(\w+) : Reserved", listing, re.MULTILINE)
            if int(start, 16) + MOST_FOR_FIRMWARE <= int(end, 16) < len(self.ram)
            for page in range(int(start, 16), int(end, 16), mmap.PAGESIZE)
            if not 0 <= page - self.image < boot.reserved
        ]
        assert 0 < len(pages) * mmap.PAGESIZE <= boot.annexed
        return pages[len(pages) // 2]

    @contextmanager
    def alerts(self):
        found, start = [], catch_up(self.machine).seq
        yield found
        sh(self.machine, "sleep 1")  # The hypervisor looks ten times a second.
        catch_up(self.machine)
        found += [alert for alert in of_type(self.machine.events, "alert") if alert.seq > start]


@contextmanager
def booted(folder, iommu):
    file, size = folder / "ram", MEMORY + POOL + HYPERVISOR_MIB
    arguments = [
        *("-object", f"memory-backend-file,id=ram,size={size}M,mem-path={file},share=on"),
        *("-machine", "memory-backend=ram", "-device", "edu,addr=a,dma_mask=0xffffffffff"),
    ]
    options = {"memory": MEMORY, "pool": POOL, "append": "iomem=relaxed", "timeout": 600}
    with (
        Machine(emulator="qemu", iommu=iommu, qemu_arguments=arguments, **options) as machine,
        file.open("r+b") as opened,
        mmap.mmap(opened.fileno(), 0) as ram,
    ):
        yield Bench(machine, ram)
    file.unlink()


@pytest.fixture(scope="module", params=NAMES)
def iommu(request):
    return request.param


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, iommu):
    with booted(tmp_path_factory.mktemp(iommu), iommu) as bench:
        yield bench


def image_start():
    return (BUILD / "hypervisor.bin").read_bytes()[: len(PATTERN)]


def check_reported(alerts, iommu, address):
    assert {alert.kind for alert in alerts} == {"device-dma"}
    # QEMU 7.2 never writes to AMD's event log, so there the alert cannot say more.
    if iommu == "intel" or not alerts[0].detail.startswith("a device"):
        assert alerts[0].detail == "device 00:0a.0 was kept from reaching the hypervisor's memory"
        assert int(alerts[0].address, 16) == address


def test_without_an_iommu_dma_reaches_the_hypervisor_and_the_log_says_so(tmp_path):
    with booted(tmp_path, None) as bench:
        assert bench.machine.wait_for("boot").iommu == bench.machine.status()["iommu"] == "none"
        assert bench.read_by_dma(bench.image) == image_start()
        for address in (bench.image, bench.annex()):  # The image's header has served its purpose.
            bench.write_by_dma(address)
            assert bench.read(address) == PATTERN


def test_the_boot_event_and_the_status_name_the_iommu(guarded, iommu):
    machine = guarded.machine
    assert machine.wait_for("boot").iommu == machine.status()["iommu"] == NAMES[iommu]


def test_disks_and_dma_within_the_guests_ram_work_and_raise_no_alert(guarded):
    guarded.write_by_dma(SPARE + 0x1000)
    assert guarded.read(SPARE + 0x1000) == PATTERN
    sh(guarded.machine, "cp /bin/busybox /copy; sync; echo 3 > /proc/sys/vm/drop_caches")
    sh(guarded.machine, "cmp /bin/busybox /copy; sleep 1")
    catch_up(guarded.machine)
    assert of_type(guarded.machine.events, "alert") == []


@pytest.mark.parametrize("part", ["image", "annex"])
def test_a_write_to_the_hypervisor_is_blocked_and_reported(guarded, iommu, part):
    address = guarded.image if part == "image" else guarded.annex()
    before = guarded.read(address)
    with guarded.alerts() as alerts:
        guarded.write_by_dma(address)
    assert guarded.read(address) == before != PATTERN
    check_reported(alerts, iommu, address)


def test_a_read_of_the_hypervisor_is_blocked_and_reported(guarded, iommu):
    with guarded.alerts() as alerts:
        assert guarded.read_by_dma(guarded.image) != guarded.read(guarded.image) == image_start()
    check_reported(alerts, iommu, guarded.image)


def test_linux_finds_no_iommu(guarded, iommu):
    machine = guarded.machine
    tables = sh(machine, "ls /sys/firmware/acpi/tables").split()
    assert TABLES[iommu] not in tables
    assert sum(machine.read_file(f"/sys/firmware/acpi/tables/X{TABLES[iommu][1:]}")) % 256 == 0
    assert "0x0806" not in sh(machine, "cat /sys/bus/pci/devices/*/class")


def test_root_cannot_switch_the_iommu_off(guarded, iommu):
    control = REGISTERS[iommu] + 0x18  # Both have it there.
    with guarded.alerts() as alerts:
        assert sh(guarded.machine, f"devmem {control} 32 0; devmem {control}") == "0xFFFFFFFF\n"
        guarded.write_by_dma(guarded.image)
    assert guarded.read(guarded.image) == image_start()
    assert (alerts[0].kind, int(alerts[0].address, 16)) == ("device-dma", control)


def test_configuration_in_memory_is_guarded_as_the_ports_are(guarded, iommu):
    machine, edu = guarded.machine, ECAM + (0xA << 15)
    assert sh(machine, f"devmem {edu}; devmem {edu + 2} 16") == "0x11E81234\n0x11E8\n"
    assert sh(machine, f"devmem {edu + 0x3C} 8 7; devmem {edu + 0x3C} 8") == "0x07\n"
    for register, value in [
        (edu + BAR, guarded.image + (1 << 20)),
        (edu + BAR, REGISTERS[iommu]),
        (edu + BAR, ECAM),
        (ECAM + HOST_BRIDGE_WINDOW, 0xA0000001),
    ]:
        with guarded.alerts() as alerts:
            script = f"devmem {register}; devmem {register} 32 {value}; devmem {register}"
            before, after = sh(machine, script).split()
        assert before == after
        assert [alert.kind for alert in alerts] == ["device-overlap"]
