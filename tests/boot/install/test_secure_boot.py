"""OVMF enforces Secure Boot, and trusts only the test key that Debian ships with it."""

import hashlib
import shutil

import pytest

from tests.boot.efi_guest import PROGRAM, results_in
from tests.boot.install.disks import GREETING, boot, machine_on, put
from tests.python.installing.volumes import OFFSET, contents, make_disk
from underwatch import MachineError, host, install
from underwatch.emulator import parts
from underwatch.paths import data_file

pytestmark = pytest.mark.full

OURS, NEXT = "EFI/BOOT/BOOTX64.EFI", "EFI/os/grubx64.efi"
SETTING = GREETING | {"machine": "as-signed"}
DENIED = "BdsDxe: failed to load .*Access Denied"


@pytest.fixture
def keys(tmp_path):
    key, locked = tmp_path / "key", parts.firmware(print, "ovmf/PkKek-1-snakeoil.key")
    host.run("openssl", "pkey", "-in", locked, "-passin", "pass:snakeoil", "-out", key)
    return {"key": key, "cert": locked.with_suffix(".pem")}


@pytest.fixture
def firmware(tmp_path):
    enrolled = parts.firmware(print, "OVMF/OVMF_VARS_4M.snakeoil.fd")
    variables = shutil.copyfile(enrolled, tmp_path / "variables")
    return {"emulator": "qemu", "secure_boot": True, "variables": variables}


@pytest.fixture
def signed(tmp_path, keys):
    def sign(program):
        options = (f"--{name}={file}" for name, file in keys.items())
        host.run("sbsign", *options, "--output", tmp_path / "signed", program)
        return (tmp_path / "signed").read_bytes()

    return sign


@pytest.fixture
def disk(tmp_path, signed):
    return make_disk(tmp_path / "disk", {NEXT: signed(PROGRAM)})


def test_the_signed_image_runs_and_a_settings_file_has_no_effect(disk, keys, firmware):
    settings = install(disk, setting=SETTING, **keys).settings
    swapped = settings.replace("as-signed", "swapped") + "orders = yes\n"
    put(disk, {"EFI/BOOT/underwatch.conf": swapped.encode()}, OFFSET)
    with machine_on(disk, **firmware) as machine:
        machine.wait_for_console("result: end")
        event = machine.wait_for("boot")
    assert results_in(machine.console)["cpuid.names-underwatch"] == "yes"
    assert (event.machine, event.orders) == ("as-signed", False)
    assert event.settings_hash == hashlib.sha256(settings.encode()).hexdigest()
    assert event.image_hash == hashlib.sha256(contents(disk)[OURS.lower()]).hexdigest()


def test_an_unsigned_next_loader_runs_neither_watched_nor_unwatched(disk, keys, firmware):
    put(disk, {NEXT: PROGRAM}, OFFSET)
    install(disk, setting=SETTING, **keys)
    machine = boot(disk, "BdsDxe: failed to start", **firmware)
    assert r"error: Secure Boot does not allow \EFI\os\grubx64.efi" in machine.console
    assert (results_in(machine.console), machine.events) == ({}, [])


def test_the_firmware_refuses_an_image_whose_settings_were_changed(disk, keys, firmware):
    install(disk, setting=SETTING, **keys)
    put(disk, {OURS: contents(disk)[OURS.lower()].replace(b"as-signed", b"as-forged")}, OFFSET)
    assert "underwatch:" not in boot(disk, DENIED, **firmware).console


def test_the_firmware_refuses_the_unsigned_image(disk, firmware):
    install(disk, setting=SETTING)
    assert "underwatch:" not in boot(disk, DENIED, **firmware).console


def test_a_signature_that_covers_no_settings_is_not_enough(disk, signed, firmware):
    install(disk, setting=SETTING)
    put(disk, {OURS: signed(data_file("underwatch.efi"))}, OFFSET)
    with pytest.raises(MachineError, match="the signature covers no settings"):
        boot(disk, **firmware)
