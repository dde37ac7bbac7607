"""Dumps, profiles and the mounted file, read by unmodified clients, against the guest's /proc."""

import errno
import hashlib
import json
import os
import re
import signal
import struct
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pytest
from drgn import FaultError
from drgn.helpers.linux.mm import cmdline
from drgn.helpers.linux.pid import find_task, for_each_task
from drgn.helpers.linux.sched import task_state_to_char

from tests import images
from tests.boot import clients
from tests.boot.clients import lasting, proc_tasks, run, underwatch
from tests.boot.guest import PATIENCE, sh
from underwatch import Machine, UnderwatchError
from underwatch.interop import drgn_program

PAGE, MIB, GIB = 1 << 12, 1 << 20, 1 << 30
MANUAL = Path(__file__).parents[2] / "docs" / "forensics.md"


@dataclass(frozen=True)
class Setup:
    kernel: str
    memory: int = 256
    levels: int = 4


def magic(path):
    with path.open("rb") as file:
        return file.read(4)


class Case:
    """One machine. What is costly is made when first asked for, and shared."""

    def __init__(self, setup, machine, folder):
        self.setup, self.machine, self.folder = setup, machine, folder
        self.sleeper = self.start_sleeper()

    def start_sleeper(self):
        script = "sleep 9999999 > /dev/null 2>&1 & until grep -q sleep /proc/$!/comm; do :; done"
        return int(sh(self.machine, f"{script}; sleep 1; echo $!"))

    @cached_property
    def profile(self):
        run(*underwatch(self.machine, "profile", self.folder / "profile"))
        return self.folder / "profile"

    @cached_property
    def core(self):
        """Killed part of the way, and resumed once the guest has started another process."""
        machine, path = self.machine, self.folder / "core"
        command, before = underwatch(machine, "dump", "--json", path), self._link_bytes()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
            assert any("copying memory, 10%" in line for line in first.stderr)
            first.kill()
        self.left = {file.name: magic(file) for file in self.folder.glob("core*")}
        self.start_sleeper()
        self.tasks, self.threads = proc_tasks(machine), proc_tasks(machine, threads=True)
        with machine.paused():
            self.result = json.loads(run(*command))
            self.link_bytes = self._link_bytes() - before
            self.registers = machine.registers()
        return path

    def _link_bytes(self):
        status = self.machine.status()
        return status["bytes_sent"] + status["bytes_received"]


@pytest.fixture(scope="class")
def case(request, tmp_path_factory):
    setup = request.cls.SETUP
    model = "sapphire_rapids" if setup.levels == 5 else "corei7_skylake_x"
    options = {"kernel": setup.kernel, "memory": setup.memory}
    with Machine(cpu_model=model, **options) as machine:
        yield Case(setup, machine, tmp_path_factory.mktemp("forensics"))


class AnyMachine:
    """What holds on every machine. Each class below is one boot."""

    @pytest.mark.full
    def test_a_killed_dump_is_no_dump_and_resumes(self, case):
        with case.core.open("rb") as file:
            assert hashlib.file_digest(file, "sha256").hexdigest() == case.result["sha256"]
        assert case.left == {"core.partial": bytes(4), "core.partial.json": b'{"ve'}
        assert list(case.folder.glob("core*")) == [case.core]
        assert case.result["resumed"]
        assert (case.result["unverified"], case.result["warnings"]) == (0, [])
        assert case.result["kernel"] == sh(case.machine, "uname -r").strip()
        assert case.core.stat().st_blocks * 512 < case.result["ram"] * 3 / 4

    def test_the_core_covers_all_that_linux_takes_for_ram(self, case):
        dumped = images.joined(images.core_extents(case.core))
        assert dumped == images.joined(case.machine.memory_map())
        found = re.findall(r"^(\w+)-(\w+) : System RAM", sh(case.machine, "cat /proc/iomem"), re.M)
        assert found
        for first, last in found:
            assert any(int(first, 16) in ram and int(last, 16) in ram for ram in dumped)

    def test_gdb_reads_the_registers_and_the_kernels_variables(self, case):
        clients.check_registers(case.core, [case.registers])
        commands = ["p (char *)linux_banner", "p init_task.comm", "p init_pid_ns.child_reaper->pid"]
        shown = clients.gdb(case.core, f"source {case.profile}/gdbinit", *commands)
        assert sh(case.machine, "cat /proc/version").strip() in shown
        assert '"swapper/0' in shown
        assert shown.endswith("= 1\n")  # By way of the direct map.

    def test_vmcoreinfo_is_the_guests_own(self, case):
        address = int(sh(case.machine, "cat /sys/kernel/vmcoreinfo").split()[0], 16)
        name_size, size, _ = struct.unpack("<III", case.machine.physical.read(address, 12))
        own = case.machine.physical.read(address + 12 + name_size + -name_size % 4, size)
        assert images.core_notes(case.core)["VMCOREINFO"] == [own]
        assert (case.profile / "VMCOREINFO").read_bytes() == own

    def test_system_map_is_kallsyms_without_the_slide(self, case):
        offset = re.search(r"KERNELOFFSET=(\w+)", (case.profile / "VMCOREINFO").read_text())
        lines = set((case.profile / "System.map").read_text().splitlines())
        for line in sh(case.machine, "head -n 1000 /proc/kallsyms").splitlines():
            address, rest = line.split(" ", 1)
            linked = int(address, 16) - (int(offset[1], 16) if address.startswith("f") else 0)
            assert f"{linked:016x} {rest}" in lines
        assert "ffffffff81000000 T _text" in lines

    def test_drgn_walks_the_tasks_of_the_dump(self, case):
        tasks = json.loads(clients.drgn(case.core, case.profile, clients.DRGN_TASKS))
        assert lasting(tasks) == case.threads

    def test_drgn_unwinds_a_sleeping_task_as_the_kernel_does(self, case):
        script = f"print(*(frame.name for frame in prog.stack_trace({case.sleeper})))"
        ours = clients.drgn(case.core, case.profile, script).split()
        own = re.findall(r"\] (\w+)", sh(case.machine, f"cat /proc/{case.sleeper}/stack"))
        assert len(own) > 2
        assert " ".join(own[:-1]) in " ".join(ours)

    def test_drgn_walks_the_tasks_of_the_live_guest(self, case):
        program = drgn_program(case.machine)
        case.start_sleeper()
        expected = proc_tasks(case.machine, threads=True)
        with case.machine.paused():
            tasks = [(int(t.pid), t.comm.string_().decode()) for t in for_each_task(program)]
            assert cmdline(find_task(program, case.sleeper)) == [b"sleep", b"9999999"]
            assert task_state_to_char(find_task(program, case.sleeper)) == "S"
        assert lasting(tasks) == expected
        with pytest.raises(FaultError, match="not present"):
            program.read(PAGE, 1)


class FourLevels(AnyMachine):
    def test_volatility_lists_the_processes(self, case):
        rows = clients.volatility(case.core, case.profile, "linux.pslist.PsList")
        assert lasting((row["PID"], row["COMM"]) for row in rows) == case.tasks
        assert all(row["CREATION TIME"] for row in rows)

    def test_volatility_lists_the_modules(self, case):
        rows = clients.volatility(case.core, case.profile, "linux.lsmod.Lsmod")
        own = [line.split() for line in sh(case.machine, "cat /proc/modules").splitlines()]
        assert own
        assert [row["Module Name"] for row in rows] == [fields[0] for fields in own]
        assert [row["Code Size"] for row in rows] == [int(fields[1]) for fields in own]

    def test_volatility_lists_the_mappings_of_a_process(self, case):
        pid = str(case.sleeper)
        rows = clients.volatility(case.core, case.profile, "linux.proc.Maps", "--pid", pid)
        lines = sh(case.machine, f"grep -v vsyscall /proc/{pid}/maps").splitlines()
        own = [line.split() for line in lines]
        ours = [(f"{row['Start']:08x}-{row['End']:08x}", row["Flags"]) for row in rows]
        assert ours == [(fields[0], fields[1][:3]) for fields in own]
        assert rows[0]["File Path"] == own[0][5]

    def test_volatility_expects_no_more_of_a_task_than_linux_allocates(self, case):
        kernel, isf = case.machine.kernel(), json.loads((case.profile / "isf.json").read_text())
        allocated = kernel.memory.read(kernel.symbols["arch_task_struct_size"], 4)
        assert isf["user_types"]["task_struct"]["size"] <= int.from_bytes(allocated, "little")

    def test_libvmi_lists_the_live_processes_in_few_reads(self, case):
        machine, profile = case.machine, case.profile
        expected = proc_tasks(machine)
        with (
            machine.mount(case.folder / "live") as live,
            clients.libvmi(live.path, profile) as vmi,
        ):
            with machine.paused():
                assert lasting(clients.libvmi_tasks(vmi)) == expected
            print(f"libvmi: {live.pages_read} page reads for {len(expected)} processes")
            assert live.pages_read < 500
            newest = case.start_sleeper()
            vmi.pagecache_flush()
            vmi.v2pcache_flush(vmi.get_offset("kpgd"))
            with machine.paused():
                assert (newest, "sleep") in clients.libvmi_tasks(vmi)


class Small(FourLevels):
    def test_an_idle_guest_costs_the_link_at_most_three_tenths_of_its_ram(self, case):
        assert case.core.exists()
        print(f"both attempts: {case.link_bytes:,} link bytes; the second: {case.result}")
        assert case.result["link_bytes"] < case.link_bytes <= 0.3 * 256 * MIB

    @pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
    def test_the_mount_command_serves_until_a_signal(self, case, tmp_path, ending):
        kernel = case.machine.kernel()
        banner = kernel.memory.translate(kernel.symbols["linux_banner"]).physical
        own = case.machine.read_file("/proc/version")
        command = underwatch(case.machine, "mount", tmp_path)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert "live memory is at" in server.stderr.readline()
                with (tmp_path / "memory").open("rb") as file:
                    assert os.pread(file.fileno(), len(own), banner) == own
            finally:
                server.send_signal(ending)
            assert "Traceback" not in server.communicate(timeout=PATIENCE)[1]
        assert not list(tmp_path.iterdir())


@pytest.mark.xdist_group("forensics-6.1")
class TestFirstKernel(Small):
    SETUP = Setup("6.1")


@pytest.mark.full
@pytest.mark.xdist_group("forensics-6.12")
class TestSecondKernel(Small):
    SETUP = Setup("6.12")

    def test_a_profile_renews_its_own_files_and_no_others(self, case, tmp_path):
        (tmp_path / "vmlinux").write_text("the real one")
        with pytest.raises(UnderwatchError, match=r"vmlinux exists.*--force"):
            case.machine.write_profile(tmp_path)
        assert [file.read_text() for file in tmp_path.iterdir()] == ["the real one"]
        settings = case.profile / "libvmi.conf"
        before = settings.read_text()
        settings.write_text("from an earlier boot")
        case.machine.write_profile(case.profile)
        assert settings.read_text() == before

    def test_volatilitys_other_plugins_find_their_variables(self, case):
        for plugin in ("kmsg", "lsof", "malware.check_syscall"):
            assert clients.volatility(case.core, case.profile, f"linux.{plugin}"), plugin
        assert clients.volatility(case.core, case.profile, "linux.malware.check_afinfo") == []

    def test_the_manuals_examples_list_the_processes(self, case, tmp_path):
        examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
        environment = os.environ | {"UNDERWATCH_SOCKET": str(case.machine.socket)}
        assert len(examples) == 2
        for example in examples:
            expected = proc_tasks(case.machine, threads="for_each_task" in example)
            lines = run(sys.executable, "-c", example, cwd=tmp_path, env=environment).splitlines()
            pairs = (line.split(" ", 1) for line in lines)
            assert lasting((int(pid), name) for pid, name in pairs) == expected


@pytest.mark.full
@pytest.mark.xdist_group("forensics-high")
class TestHighMemory(FourLevels):
    SETUP = Setup("6.12", memory=4096)

    def test_dumps_and_reads_go_round_the_pci_hole(self, case):
        hole = int(
            re.findall(r"^(\w{8})-.* : PCI Bus", sh(case.machine, "cat /proc/iomem"), re.M)[-1], 16
        )
        dumped = images.joined(images.core_extents(case.core))
        assert GIB < hole < 4 * GIB == dumped[-1].start
        assert dumped[-2].stop <= hole
        with case.machine.mount(case.folder / "live") as live, live.path.open("rb") as file:
            with pytest.raises(OSError, match=os.strerror(errno.EIO)):
                os.pread(file.fileno(), PAGE, hole)
            with case.machine.paused():
                top = dumped[-1].stop - MIB
                assert os.pread(file.fileno(), MIB, top) == case.machine.physical.read(top, MIB)
        # The kernel keeps its tasks up there, so the other tests have read the dump's far side.
        script = "from drgn.helpers.linux import *; print(int(virt_to_phys(find_task(1))))"
        assert int(clients.drgn(case.core, case.profile, script)) > 4 * GIB


@pytest.mark.full
@pytest.mark.xdist_group("forensics-five-levels")
class TestFiveLevels(AnyMachine):
    SETUP = Setup("6.1", levels=5)

    def test_the_profile_names_the_clients_that_cannot_follow(self, case):
        assert "la57" in sh(case.machine, "grep -m 1 ^flags /proc/cpuinfo").split()
        [warning] = case.machine.write_profile(case.profile).warnings
        assert "5-level" in warning
