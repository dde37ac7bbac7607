"""What the guest's /proc says, and other things that these tests ask of a machine."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.boot.guest import PATIENCE, sh
from underwatch.log.event import escaped_text

UNDERWATCH = Path(sys.executable).with_name("underwatch")
PF_KTHREAD = 0x200000


def machines(quick, full):
    """On how many of conftest.py's machines `make test` runs a test, and `make test-full`."""

    def choose(test):
        test.machines = quick, full
        return test

    return choose


def processes(machine):
    """By pid, in the form of `ps`. One that exits meanwhile is left out."""

    def output(script):
        return machine.exec(["sh", "-c", f"cd /proc; exec {script}"], timeout=PATIENCE).stdout

    stats = re.findall(rb"(?m)^(\d+) \((.*)\) (\w) (\d+) (.*)", output("cat [0-9]*/stat"))
    uids = dict(re.findall(rb"(\d+)/status:Uid:\t(\d+)", output("grep -a ^Uid: [0-9]*/status")))
    exes = dict(re.findall(rb"(\d+)/exe -> (.*)", output("ls -l [0-9]*/exe")))
    found = {}
    for pid, name, state, ppid, rest in stats:
        if pid not in uids:
            continue
        fields = rest.split()
        kernel_thread = bool(int(fields[4]) & PF_KTHREAD)
        line = b"" if kernel_thread else machine.read_file(f"/proc/{int(pid)}/cmdline")
        found[int(pid)] = {
            "ppid": int(ppid),
            "uid": int(uids[pid]),
            "name": escaped_text(name),
            "exe": escaped_text(exes[pid]) if pid in exes else None,
            "argv": arguments(line),
            "state": state.decode(),
            "threads": int(fields[15]),
            "kernel_thread": kernel_thread,
        }
    return found


def arguments(line):
    return [escaped_text(word) for word in line.removesuffix(b"\0").split(b"\0")] if line else []


def cpu_time(machine, pid):
    return int(sh(machine, f"cat /proc/{pid}/schedstat").split()[0]) / 1e9


def address_of(machine, name):
    return int(sh(machine, f"grep -m 1 ' {name}$' /proc/kallsyms").split()[0], 16)


def by_pid(rows):
    return {row["pid"]: row for row in rows}


def space_of(machine, pid):
    return by_pid(machine.ps())[pid]["space"]


def command(machine, name, *words):
    words = [UNDERWATCH, name, "--socket", machine.socket, *words]
    return subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)


@contextmanager
def traffic(machine):
    """Gives a dictionary that ends up with the link's bytes, both ways, and orders."""
    before, spent = machine.order("status"), {}
    yield spent
    after = machine.order("status")
    spent["orders"] = after["orders"] - before["orders"]
    spent["bytes"] = sum(after[way] - before[way] for way in ("bytes_sent", "bytes_received"))


@contextmanager
def spoilt(machine, changes):
    """Overwrites kernel memory during a pause, and restores it before the guest runs on."""
    memory = machine.memory()
    changes = {
        at: new.to_bytes(8, "little") if isinstance(new, int) else new
        for at, new in changes.items()
    }
    with machine.paused():
        saved = {address: memory.read(address, len(new)) for address, new in changes.items()}
        try:
            for address, new in changes.items():
                memory.write(address, new)
            yield
        finally:
            for address, old in saved.items():
                memory.write(address, old)


def task_address(machine, pid):
    """By plain reads, so as not to rest on the program that `ps` uses."""
    kernel = machine.kernel()
    link, tgid = (kernel.types.offset("task_struct", name) for name in ("tasks", "tgid"))
    task = kernel.symbols["init_task"]
    while kernel.memory.read(task + tgid, 4) != pid.to_bytes(4, "little"):
        task = kernel.memory.read_u64(task + link + 8) - link
        assert task != kernel.symbols["init_task"]
    return task
