"""The machine that QEMU gives, with each disk controller."""

import os

import pytest

from tests.boot.guest import catch_up, of_type, sh
from underwatch import Machine, UnderwatchError, host
from underwatch.emulator import qemu_program

DRIVERS = {"ide": "ata_piix", "ahci": "ahci", "nvme": "nvme"}


def test_linux_runs_under_the_hypervisor_with_nvme_and_an_iommu():
    with Machine(emulator="qemu", controller="nvme", iommu="amd", memory=256) as machine:
        assert "AuthenticAMD" in sh(machine, "head /proc/cpuinfo")
        catch_up(machine)
        assert machine.events[0].iommu == "amd-vi"
        assert of_type(machine.events, "process.exit")
    assert of_type(machine.events, "alert") == []
    assert machine.events[-1].cause == "power-off"


@pytest.mark.full
@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
@pytest.mark.parametrize("controller", DRIVERS)
def test_the_second_disk_is_where_the_machine_says(tmp_path, controller, kernel):
    (image := tmp_path / "disk").write_bytes(noise := os.urandom(2049 * 512))
    options = {"controller": controller, "kernel": kernel, "cpus": 2, "disk": image}
    with Machine(emulator="qemu", native=True, **options) as machine:
        assert DRIVERS[controller] in sh(machine, "ls -l /sys/bus/pci/devices/*/driver")
        assert machine.read_file(machine.device(1)) == noise
        sh(machine, f"printf last | dd of={machine.device(1)} seek=2048 conv=fsync")
    assert image.read_bytes()[2048 * 512 :].startswith(b"last")


@pytest.mark.full
def test_a_host_without_qemu_gets_debians_in_its_cache(monkeypatch, tmp_path):
    find = host.find
    monkeypatch.setattr(host, "find", lambda name: name != qemu_program.PROGRAM and find(name))
    (image := tmp_path / "disk").write_bytes(bytes(512))
    options = {"controller": "nvme", "disk": image, "keep_writes": False}
    with Machine(emulator="qemu", native=True, **options) as machine:
        sh(machine, f"printf gone | dd of={machine.device(1)} conv=fsync")
        assert machine.read_file(machine.device(1)).startswith(b"gone")
    assert image.read_bytes() == bytes(512)


@pytest.mark.full
def test_with_icount_the_same_work_takes_the_same_ticks():
    work = "uw mark a; i=0; while [ $i -lt 2000 ]; do i=$((i+1)); done; uw mark b"
    with Machine(emulator="qemu", controller="nvme", accel="icount") as machine:
        for _ in range(3):
            sh(machine, work)
        catch_up(machine)
        ticks = [mark.tsc for mark in of_type(machine.events, "mark")]
        assert machine.events[0].tsc_hz == pytest.approx(1e9, rel=0.01)
    assert ticks[3] - ticks[2] == pytest.approx(ticks[5] - ticks[4], rel=0.02)


def test_an_unknown_cpu_model_is_refused_with_qemus_choices():
    with pytest.raises(UnderwatchError, match=r"no CPU model 'corei7_skylake_x'.* EPYC, .* max"):
        Machine(emulator="qemu", cpu_model="corei7_skylake_x").start()
