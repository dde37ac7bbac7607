"""The card in other hands and other machines: the guest's own, AMD's with an IOMMU, and none."""

import re
from pathlib import Path

import pytest

import underwatch
from tests.bench import network_costs as costs
from tests.boot.guest import machine_with_programs, of_type, sh
from tests.boot.install.disks import boot
from tests.boot.network.peers import converse, free_port, serving
from tests.boot.network.test_link import KEY, STATIC, ethernet_machine, next_event, url
from tests.python.installing.volumes import make_disk
from underwatch import Machine, MachineError


@pytest.mark.parametrize("emulator", ["bochs", "qemu"])
@pytest.mark.full
def test_without_trust_the_guest_has_the_card_and_reaches_only_what_is_exposed(peers, emulator):
    port = free_port()
    options = {"emulator": emulator, "expose": peers.web, "forward": f"{port}:80"}
    with serving() as others, machine_with_programs(**options) as machine:
        assert sh(machine, f"wget -qO - http://host:{peers.web}/") == "small\n"
        for address in (f"host:{others.web}", f"10.0.2.3:{peers.web}"):
            assert "refused" in sh(machine, f"wget -qO - http://{address}/ 2>&1 || true")
        sh(machine, "sockets serve 80")
        converse(port, b"word").close()


@pytest.mark.parametrize("iommu", ["amd", pytest.param("intel", marks=pytest.mark.full)])
def test_the_link_works_on_amd_with_dhcp_and_behind_an_iommu(tmp_path, iommu):
    options = {"emulator": "qemu", "controller": "nvme", "iommu": iommu, "cpus": 2}
    with (
        ethernet_machine(port := free_port(), {"network": "dhcp"}, **options) as machine,
        underwatch.attach(url(tmp_path, port)) as host,
    ):
        assert next_event(host, "boot").iommu != "none"
        assert next_event(host, "network.up").own == "10.0.2.15"
        host.order("fault_stack", address=0)
        next_event(host, "network.restart")
        assert "0x02" not in sh(machine, "cut -c 1-4 /sys/bus/pci/devices/*/class")
        with pytest.raises(underwatch.UnderwatchError, match="only on Intel"):
            host.enforce(trust="/bin/true")
        assert of_type(host.events, "alert") == []


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ({"network_card": "pci:00:1f.7"}, "there is no e1000 card"),
        ({"link": "ethernet", "link_key": "firmware"}, "has no variable UnderwatchKey"),
    ],
    ids=["card", "key"],
)
@pytest.mark.full
def test_the_loader_says_what_is_missing(setting, complaint):
    with pytest.raises(MachineError, match=complaint):
        Machine(setting={"network": "dhcp", **setting}, timeout=120).start()


def machine_with_key_in_firmware(folder, port, flags=""):
    """The firmware's shell first runs the manual's own command."""
    manual = (Path(__file__).parents[3] / "docs/network.md").read_text()
    command = re.search(r"setvar .*", manual)[0].replace("=DIGITS", f"{flags} ={KEY}")
    script = f"{command}\necho status %lasterror%.\n"
    options = {"emulator": "qemu", "variables": folder / "variables"}
    disk = make_disk(folder / "disk", {"startup.nsh": script.encode()})
    assert "status 0x0." in boot(disk, r"status 0x\w+\.", **options).console
    return ethernet_machine(port, {**STATIC, "link_key": "firmware"}, **options)


@pytest.mark.full
def test_a_key_in_the_firmware_opens_the_link_and_root_finds_no_such_variable(tmp_path):
    with (
        machine_with_key_in_firmware(tmp_path, port := free_port()) as machine,
        underwatch.attach(url(tmp_path, port)) as host,
    ):
        assert host.status()["cpus"] == 1
        folder = "/sys/firmware/efi/efivars"
        names = sh(machine, f"modprobe -q efivarfs; mount -t efivarfs none {folder}; ls {folder}")
        assert ("BootOrder" in names, "UnderwatchKey" in names) == (True, False)


@pytest.mark.full
def test_a_key_that_the_operating_system_could_read_is_refused(tmp_path):
    with pytest.raises(MachineError, match="the operating system can read UnderwatchKey"):
        machine_with_key_in_firmware(tmp_path, free_port(), "-rt").start()


@pytest.mark.full
def test_datagrams_cost_little_more_than_in_linux_and_a_dump_is_fast(tmp_path):
    trusted, native = costs.ticks_for_datagrams()
    assert 0 < trusted <= native * (1 + costs.MAX_OVERHEAD)
    assert costs.dump_speed(tmp_path).speedup >= costs.LEAST_SPEEDUP
