"""The loader finds the partitions that the settings name, and finishes an interrupted commit."""

import random
import tarfile
from pathlib import Path

import pytest

from tests.boot import journal
from tests.boot.efi_guest import PROGRAM, TIMEOUT, guest_machine, results_in, run_guest
from tests.boot.hardware import device
from tests.boot.journal import BLOCK, SECTOR, Journal
from underwatch import Machine, MachineError, UnderwatchError, gpt, host
from underwatch.paths import data_file

full = pytest.mark.full
MIB = 1 << 20
SAMPLE = Path(__file__).parent / "samples/journal-1.tar.xz"
DISK, SCRATCH = Path("disk"), Path("scratch")
OPTIONS = {"cpus": 1, "disk": DISK, "scratch": SCRATCH}
SPARE = gpt.guid("spare")

OLD = random.Random(1).randbytes(400 * BLOCK + 3 * SECTOR)
CHANGED = [0, 2, 3, 7, 8, *range(85, 1500), *range(2000, 2400, 3), len(OLD) // SECTOR - 1]


def changed(sectors):
    content = bytearray(OLD)
    for sector in sectors:
        content[sector * SECTOR : (sector + 1) * SECTOR] = b"new %12d" % sector * 32
    return bytes(content)


NEW = changed(CHANGED)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SCRATCH.write_bytes(bytes(4 * MIB))


def assert_halts_and_writes_nothing(message, **options):
    """The scratch file's first and last MiB are its partition table."""
    before = DISK.read_bytes(), SCRATCH.read_bytes()[MIB:-MIB]
    machine = guest_machine("greet", **OPTIONS | options)
    with pytest.raises(MachineError, match=f"did not start: .*{message}"):
        machine.start()
    assert results_in(machine.console) == {}
    assert (DISK.read_bytes(), SCRATCH.read_bytes()[MIB:-MIB]) == before


@pytest.mark.parametrize(
    "done", [pytest.param(0, marks=full), 700, pytest.param(len(CHANGED), marks=full)]
)
def test_a_commit_is_finished_however_many_of_its_sectors_were_written(done):
    DISK.write_bytes(changed(CHANGED[:done]))
    journal.write(SCRATCH, journal.between(OLD, NEW))
    run = run_guest("greet", **OPTIONS)
    assert f"underwatch: finished an interrupted commit of {len(CHANGED)} sectors" in run.link_text
    assert run["cpuid.names-underwatch"] == "yes"
    assert DISK.read_bytes() == NEW
    assert journal.read(SCRATCH) == Journal()


def test_a_commit_of_the_first_format_is_finished_even_where_the_hypervisor_cannot_start():
    with tarfile.open(SAMPLE) as sample:
        files = {member.name: sample.extractfile(member).read() for member in sample}
    DISK.write_bytes(files["before"])
    SCRATCH.write_bytes((bytes(MIB) + files["partition"]).ljust(4 * MIB, b"\0"))
    changes = journal.read(SCRATCH).changes(disk=3)
    assert {files["after"].index(new) // SECTOR for new in changes.values()} == changes.keys()

    run = run_guest("greet", cpu_model="core2_penryn_t9600", setting="on_failure=boot", **OPTIONS)
    assert run["cpuid.names-underwatch"] == "no"
    assert DISK.read_bytes() == files["after"]
    assert journal.read(SCRATCH) == Journal()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(
            OLD[:-SECTOR] + bytes(SECTOR),
            r"secondary master is another disk or has been used since \(sector 3202 .*128 KiB$",
            id="used",
        ),
        pytest.param(
            OLD + bytes(SECTOR),
            "disk of 3203 sectors, the secondary master, which is not there: .*128 KiB$",
            id="larger",
            marks=full,
        ),
    ],
)
def test_a_commit_for_another_disk_stops_every_boot(content, message):
    DISK.write_bytes(content)
    journal.write(SCRATCH, journal.between(OLD, NEW))
    assert_halts_and_writes_nothing(message, setting="on_failure=boot")


@full
@pytest.mark.parametrize("fault", ["newer", "damaged header", "damaged record"])
def test_a_journal_that_cannot_be_understood_stops_every_boot(fault):
    DISK.write_bytes(OLD)
    commit = journal.between(OLD, NEW)
    commit.version += fault == "newer"
    if fault == "damaged record":
        commit.records[-1] = commit.records[-1]._replace(sectors=0xFF)
    journal.write(SCRATCH, commit)
    if fault == "damaged header":
        with SCRATCH.open("r+b") as file:
            file.seek(MIB + SECTOR - 1)
            file.write(b"x")
    message = "journal of a newer Underwatch" if fault == "newer" else "has a damaged journal"
    assert_halts_and_writes_nothing(message, setting="on_failure=boot")


def test_a_commit_may_change_the_loaders_own_volume():
    """Its settings, and a next loader that the firmware's cache of the folder does not have."""
    layout = [("esp", gpt.EFI_SYSTEM, 4 * MIB), ("spare", gpt.LINUX_DATA, MIB)]
    esp, spare = gpt.create(DISK, layout)
    volume, settings = ("-i", f"{DISK}@@{esp.offset}"), Path("EFI/BOOT/underwatch.conf")
    common = f"port = com2\npool = 4\nnext_options = greet\nscratch = {SPARE}\n"
    settings.parent.mkdir(parents=True)
    settings.with_name("BOOTX64.EFI").write_bytes(data_file("underwatch.efi").read_bytes())
    settings.write_text(f"{common}next = old.efi\nmachine = old\n")
    host.run("mformat", *volume, "-T", str(esp.size // SECTOR), "::")
    host.run("mcopy", *volume, "-s", "EFI", "::")
    old = DISK.read_bytes()
    settings.write_text(f"{common}next = new.efi\nmachine = new\n")
    host.run("mcopy", *volume, "-o", settings, "::EFI/BOOT")
    host.run("mcopy", *volume, PROGRAM, "::new.efi")
    commit = journal.between(old, DISK.read_bytes(), journal.FIRST_PORT)
    DISK.write_bytes(old)
    journal.write(DISK, commit, spare.offset)

    with Machine(boot_disk=DISK, native=True, timeout=TIMEOUT) as machine:
        machine.wait()
    assert results_in(machine.console) == {"cpuid.names-underwatch": "yes", "end": "yes"}
    assert machine.events[0].machine == "new"
    assert journal.read(DISK, spare.offset) == Journal()


@full
def test_linux_finds_a_new_scratch_disk_after_the_second_with_an_empty_journal():
    DISK.write_bytes(OLD)
    with Machine(disk=DISK, scratch="new", timeout=TIMEOUT) as machine:
        assert machine.read_file(device(1)) == OLD
        assert Path("new").read_bytes()[MIB:][:SECTOR] == Journal().header()
        assert machine.exec(["head", "-c", "512", device(2, 1)]).stdout == bytes(SECTOR)  # Hidden.
        with pytest.raises(UnderwatchError, match="another machine uses"):
            Machine(scratch="new").start()


UNFIT = {
    "missing": ({"transient": gpt.guid("absent")}, "`transient` partition .* is on no disk"),
    "ambiguous": ({"exempt": gpt.guid("twin")}, "`exempt` partition .* is there twice"),
    "exempt": ({"scratch": SPARE, "exempt": SPARE}, "is also in `exempt`"),
    "own": ({"scratch": gpt.guid("esp")}, "is the loader's own volume"),
    "small": ({"scratch": gpt.guid("small")}, "is smaller than 1 MiB"),
    "in use": ({"scratch": gpt.guid("in use")}, f"(?i:{gpt.guid('in use')}) holds other data"),
}


@full
@pytest.mark.parametrize("name", UNFIT)
def test_an_unfit_partition_is_refused_and_left_alone(name):
    sizes = {"spare": MIB, "small": MIB - SECTOR, "in use": MIB, "twin": MIB}
    partitions = [
        gpt.Partition(each, gpt.LINUX_DATA, gpt.Extent(number * MIB, sizes[each]))
        for number, each in enumerate([*sizes, "twin"], start=1)
    ]
    with DISK.open("wb") as file:
        file.truncate(7 * MIB)
        gpt.write_table(file, "second disk", partitions)
        file.seek(3 * MIB + (128 << 10) - 1)
        file.write(b"x")
    setting, message = UNFIT[name]
    assert_halts_and_writes_nothing(message, setting=setting)
