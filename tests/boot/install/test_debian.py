"""A whole Debian system, before and after `install` and `uninstall`."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import underwatch
from tests.boot.guest import of_type
from tests.boot.install import debian
from tests.boot.install.disks import LINK, boot, put
from underwatch import host, install, uninstall
from underwatch.paths import data_file

pytestmark = [pytest.mark.full, pytest.mark.timeout(2400)]

QEMU = {"emulator": "qemu", "controller": "nvme"}
MACHINES = {"bochs": {"emulator": "bochs"}, "qemu": QEMU}
MARK = "/boot/efi/uw mark hello && echo 'fact: watched yes' || echo 'fact: watched no'\n"


@pytest.fixture
def disk(tmp_path):
    image = debian.copy_to(tmp_path / "debian.img")
    put(image, {"uw": data_file("uw"), "job.sh": MARK.encode()})
    return image


def is_watched(machine):
    """By the guest's word and by the link's, which must agree."""
    facts = debian.facts_in(machine.console)
    healthy = {"state": "running", "init": "systemd", "status": "0"}
    assert healthy.items() <= facts.items(), machine.console[-3000:]
    if facts["watched"] == "no":
        assert machine.events == []
        return False
    assert [mark.text for mark in of_type(machine.events, "mark")] == ["hello"]
    assert len(of_type(machine.events, "process.start")) > 100
    assert not of_type(machine.events, "panic", "alert")
    return True


@pytest.mark.parametrize("emulator", MACHINES)
def test_it_boots_through_shim_and_grub_watched_and_then_unwatched(disk, emulator):
    install(disk, setting=LINK)
    watched = boot(disk, **MACHINES[emulator])
    assert is_watched(watched)
    uninstall(disk)
    plain = boot(disk, **MACHINES[emulator])
    assert not is_watched(plain)
    assert "underwatch:" not in plain.console
    for machine in (watched, plain):
        assert "GRUB loads Linux" in machine.console
        assert debian.facts_in(machine.console)["arguments"].startswith("BOOT_IMAGE=/vmlinuz ")


def test_it_boots_through_systemd_boot(disk):
    system, loader = debian.system(), debian.system() / "systemd-boot.efi"
    entry = f"linux /vmlinuz\ninitrd /initrd\noptions {debian.ARGUMENTS} by-systemd-boot\n"
    files = {"EFI/BOOT/BOOTX64.EFI": loader, "EFI/systemd/systemd-bootx64.efi": loader}
    files |= {name: system / name for name in ("vmlinuz", "initrd")}
    put(disk, files | {"loader/entries/debian.conf": entry.encode()})
    install(disk, setting=LINK)
    machine = boot(disk, **QEMU)
    assert is_watched(machine)
    assert debian.facts_in(machine.console)["arguments"].endswith("by-systemd-boot")


def disk_with_the_command(folder):
    """Holds this package and those that its command imports, for the guest's own Python."""
    script = (
        "import atexit, sys, underwatch.cli\n"
        "atexit.register(lambda: print(*sys.modules)); underwatch.cli.main()"
    )
    command = [sys.executable, "-c", script, "install", "--dry-run", folder / "debian.img"]
    modules = subprocess.check_output(command, text=True).splitlines()[-1].split()
    tree, packages = folder / "tree", Path(sysconfig.get_path("purelib"))
    shutil.copytree(Path(underwatch.__file__).parent, tree / "underwatch")
    for name in {module.partition(".")[0] for module in modules} - {"underwatch"}:
        for found in [*packages.glob(name), *packages.glob(f"{name}.*")]:
            host.run("cp", "-a", found, tree)
    host.run("mke2fs", "-q", "-t", "ext4", "-L", "command", "-d", tree, folder / "command", "1G")
    return folder / "command"


def test_on_the_running_system_it_makes_a_boot_entry_and_removes_it(disk, tmp_path):
    machine = QEMU | {"variables": tmp_path / "variables", "disk": disk_with_the_command(tmp_path)}
    start = MARK + (
        "mount LABEL=command /mnt; export PYTHONPATH=/mnt\n"
        "underwatch() { python3 -c 'from underwatch.cli import main; main()' \"$@\"; }\n"
        "state() { echo $( (efibootmgr -v | grep -v ^BootCurrent; "
        "find /boot/efi/EFI -type f | sort | xargs cat) | md5sum); }\n"
        'echo "fact: entry $(efibootmgr | grep "^Boot$(efibootmgr | '
        "sed -n 's/^BootCurrent: //p')\" | cut -d ' ' -f 2)\"\n"
    )

    def run(job):
        put(disk, {"job.sh": f"{start}{job}\n".encode()})
        ended = boot(disk, **machine)
        return is_watched(ended), debian.facts_in(ended.console)["entry"], ended.console

    _, _, console = run(
        "efibootmgr -q -c -d /dev/nvme0n1 -p 1 -L debian -l '\\EFI\\debian\\shimx64.efi'\n"
        'before=$(state); underwatch install /boot/efi -y; test "$(state)" != "$before"\n'
        'underwatch uninstall /boot/efi -y; test "$(state)" = "$before"\n'
        "underwatch install /boot/efi -y --start once --setting port=com2"
    )
    assert 'add the boot entry "Underwatch"' in console
    watched, entry, console = run("underwatch install /boot/efi -y")
    assert (watched, entry) == (True, "Underwatch")
    assert "1. put that entry first in the boot order" in console  # So `once` had not.
    watched, entry, console = run("underwatch install /boot/efi")
    assert (watched, entry) == (True, "Underwatch")
    assert "nothing to change" in console
