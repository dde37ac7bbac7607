"""A stick from `underwatch image` boots the machine's own disk, or only checks the machine."""

import hashlib
import json
import re

import pytest

from tests.boot.efi_guest import PROGRAM, results_in
from tests.boot.install.disks import GREETING, LINK, boot, machine_on
from tests.python.installing.volumes import TABLES, make_disk
from underwatch import host, make_image
from underwatch.paths import data_file

BOOTMGFW = "EFI/Microsoft/Boot/bootmgfw.efi"
SPARE = "5b1f0c52-8a37-4b6e-9c41-2f5be7a0d913"
VERDICT = "check: this machine is .*\n"


@pytest.fixture
def disk(tmp_path):
    """The test guest stands in for Windows's boot manager."""
    table = TABLES["gpt"] + f"size=2MiB, uuid={SPARE}\n"
    return make_disk(tmp_path / "disk", {BOOTMGFW: PROGRAM.read_bytes()}, table)


@pytest.fixture
def stick(tmp_path):
    return tmp_path / "stick"


def on_usb(stick):
    drive = f"if=none,id=stick,format=raw,readonly=on,file={stick}"
    devices = ("-device", "qemu-xhci", "-device", "usb-storage,drive=stick,bootindex=0")
    return {"emulator": "qemu", "qemu_arguments": ["-drive", drive, *devices]}


def findings_in(console):
    lines = re.findall(r"underwatch: check: (ok|FAIL) +([^:]+): (.*)", console)
    return {topic: (verdict, text) for verdict, topic, text in lines}


@pytest.mark.full
def test_a_read_only_usb_stick_finds_the_windows_boot_manager(disk, stick):
    make_image(stick, setting=GREETING)
    machine = boot(disk, "result: end", **on_usb(stick))
    assert results_in(machine.console)["cpuid.names-underwatch"] == "yes"


@pytest.mark.full
@pytest.mark.parametrize("volume", ["other", "named", "wrong"])
def test_the_next_loader_may_be_on_another_disk(disk, stick, volume):
    partitions = json.loads(host.run("sfdisk", "--json", disk))["partitiontable"]["partitions"]
    place = {"other": "other", "named": partitions[1]["uuid"], "wrong": SPARE}[volume]
    make_image(stick, next=BOOTMGFW, setting=GREETING | {"next_volume": place})
    console = boot(stick, "program returned", disk=disk, emulator="bochs").console
    if volume == "wrong":
        assert f"there is no partition {SPARE.upper()} with \\EFI\\Microsoft" in console
    else:
        assert results_in(console)["cpuid.names-underwatch"] == "yes"


def test_the_check_passes_a_fit_machine_and_leaves_its_disks_alone(disk, stick):
    make_image(stick, check=True, setting=LINK | {"scratch": SPARE, "pool": 100})
    before = [hashlib.sha256(image.read_bytes()).digest() for image in (disk, stick)]
    with machine_on(stick, disk=disk, cpus=2, emulator="bochs") as machine:
        assert "is suitable" in machine.wait_for_console(VERDICT)[0]
    findings = findings_in(machine.console)
    assert {verdict for verdict, _ in findings.values()} == {"ok"}
    assert findings["port"][1] == "0x2F8 at 115200 baud, of at most 115200"
    assert findings["CPUs"][1].startswith("2,")
    assert findings["next loader"][1] == "\\" + BOOTMGFW.replace("/", "\\")
    assert 100 < int(findings["memory"][1].split()[-2]) < 110
    assert (machine.events, results_in(machine.console)) == ([], {})
    assert [hashlib.sha256(image.read_bytes()).digest() for image in (disk, stick)] == before


@pytest.mark.full
def test_the_check_names_every_obstacle_at_once(stick):
    make_image(stick, check=True, next=BOOTMGFW, setting={"port": "com3", "scratch": SPARE})
    console = boot(stick, VERDICT, emulator="bochs", cpu_model="core2_penryn_t9600").console
    failed = {topic for topic, (verdict, _) in findings_in(console).items() if verdict == "FAIL"}
    assert failed == {"port", "CPUs", "partitions", "next loader"}
    assert "is not suitable" in console


@pytest.mark.full
def test_the_firmwares_shell_asks_for_a_check_by_an_argument(tmp_path):
    files = {
        "underwatch.efi": data_file("underwatch.efi").read_bytes(),
        "underwatch.conf": b"next = missing.efi\nport = com2\n",
        "startup.nsh": b"fs0:\\underwatch.efi check\necho status %lasterror%.\n",
    }
    console = boot(make_disk(tmp_path / "disk", files), r"status 0x\w+\.", emulator="qemu").console
    assert findings_in(console)["next loader"][0] == "FAIL"
    assert "status 0x3." in console  # EFI_UNSUPPORTED.


@pytest.mark.full
def test_the_check_finds_what_an_amd_board_lacks(stick):
    make_image(stick, check=True, setting=LINK)
    without_hpet = ["-machine", "hpet=off"]
    findings = findings_in(
        boot(stick, VERDICT, emulator="qemu", qemu_arguments=without_hpet).console
    )
    assert findings["CPUs"][0] == "ok"
    assert findings["board"][0] == "FAIL"
    assert "HPET" in findings["board"][1]
