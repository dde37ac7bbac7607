"""`check-windows`. No Windows is at hand, so GRUB stands in at its boot manager's path."""

import hashlib
import json

import pytest

from tests.boot.efi_guest import PROGRAM
from tests.boot.guest import of_type
from tests.boot.install import debian
from tests.boot.install.disks import put
from tests.python.installing.volumes import DEBIAN, command, contents, make_disk
from underwatch import UnderwatchError, check_windows, read_log
from underwatch.installing.windows import TrialBoot, judge

BOOTMGFW = "EFI/Microsoft/Boot/bootmgfw.efi"


def digest(image):
    with image.open("rb") as file:
        return hashlib.file_digest(file, "sha1").digest()


@pytest.mark.full
def test_a_system_that_boots_both_ways_runs_and_its_image_stays_as_it_was(tmp_path):
    image, kept = debian.copy_to(tmp_path / "disk"), tmp_path / "kept"
    grub = contents(image, debian.ESP_OFFSET)["efi/debian/grubx64.efi"]
    put(image, {BOOTMGFW: grub, "EFI/BOOT/BOOTX64.EFI": b"not this one"})
    before = digest(image)
    options = ("--controller=nvme", "--memory=512", "--cpus=1", f"--keep={kept}", "--json")
    done = command("check-windows", image, *options)
    result = json.loads(done.stdout)
    assert (done.returncode, result["verdict"]) == (0, "runs"), result
    for name in ("native", "watched"):
        assert debian.facts_in((kept / f"{name}.txt").read_text())["init"] == "systemd"
        assert (kept / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (result[name]["ending"], result[name]["reached"]) == ("power-off", "programs")
        assert result[name]["bytes_read"] > (debian.system() / "vmlinuz").stat().st_size
    starts = of_type(read_log(kept / "watched.uwlog"), "process.start")
    assert result["watched"]["address_spaces"] == len(starts) > 100
    assert digest(image) == before


@pytest.mark.full
def test_a_boot_manager_that_boots_nothing_is_inconclusive(tmp_path):
    image = make_disk(tmp_path / "disk", {BOOTMGFW: PROGRAM.read_bytes()})
    done = command("check-windows", image, "--emulator=bochs", "--memory=256", "--seconds=60")
    assert done.returncode == 3, done.stdout + done.stderr
    assert "log:     0 address spaces" in done.stdout


def test_another_systems_image_is_refused(tmp_path):
    with pytest.raises(UnderwatchError, match=r"has no \\EFI\\Microsoft"):
        check_windows(make_disk(tmp_path / "disk", DEBIAN))


@pytest.mark.parametrize(
    ("native", "watched", "verdict"),
    [
        ({}, {"ending": "reset", "address_spaces": 9}, "fails"),
        ({}, {"ending": "failure", "failure": "panicked", "address_spaces": 9}, "fails"),
        ({"reached": "programs"}, {}, "fails"),
        ({"reached": "kernel"}, {}, "inconclusive"),
        ({"ending": "reset"}, {"ending": "reset", "address_spaces": 9}, "inconclusive"),
        ({}, {"address_spaces": 9}, "runs"),
    ],
)
def test_only_a_difference_is_held_against_the_hypervisor(native, watched, verdict):
    assert judge(TrialBoot(**native), TrialBoot(**watched))[0] == verdict
