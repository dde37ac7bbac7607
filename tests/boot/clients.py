"""Other people's tools, unmodified, and the guest's own word to hold them against."""

import json
import re
import subprocess
import sys
from pathlib import Path

from libvmi import Libvmi, VMIConfig

from tests.boot.guest import PATIENCE, sh

BIN = Path(sys.executable).parent
MAX_NAME = 15
PASSING = ("kworker/", "ext4lazyinit")

_LIST = """
for folder in $folders; do
    [ ${folder##*/} != $$ ] && read -r name < $folder/comm && echo ${folder##*/} $name
done; true
"""
DRGN_TASKS = """
import json
from drgn.helpers.linux.pid import for_each_task
print(json.dumps([(int(t.pid), t.comm.string_().decode()) for t in for_each_task(prog)]))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def underwatch(machine, command, *arguments):
    return [BIN / "underwatch", command, "--socket", machine.socket, *map(str, arguments)]


def proc_tasks(machine, threads=False):
    script = f"folders='/proc/[0-9]*{'/task/*' * threads}'{_LIST}"
    pairs = (line.split(" ", 1) for line in sh(machine, script).splitlines())
    return lasting((int(pid), name) for pid, name in pairs)


def lasting(tasks):
    """Names by pid, without the kernel threads that come and go, or the idle task."""
    return {pid: name[:MAX_NAME] for pid, name in tasks if pid and not name.startswith(PASSING)}


def volatility(dump, profile, plugin, *arguments):
    (cache := profile.with_name("volatility-cache")).mkdir(exist_ok=True)
    options = ["--offline", "--quiet", "--cache-path", cache, "--renderer", "json"]
    return json.loads(run(BIN / "vol", *options, "-s", profile, "-f", dump, plugin, *arguments))


def drgn(dump, profile, script):
    finders = ["--no-symbols-by", "debuginfod"]
    return run(BIN / "drgn", "-q", "-c", dump, "-s", profile / "vmlinux", *finders, "-e", script)


def gdb(dump, *commands):
    options = [word for command in commands for word in ("-ex", command)]
    return run("gdb", "-nx", "-batch", "-c", dump, "-ex", "set print elements 0", *options)


def check_registers(dump, cpus):
    shown = gdb(dump, "thread apply all -ascending info registers")
    for name in ("rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "rsp", "r8", "r15", "rip", "cs"):
        assert re.findall(rf"^{name} +(\w+)", shown, re.M) == [hex(cpu[name]) for cpu in cpus]


def libvmi(memory, profile):
    return Libvmi(str(memory), config_mode=VMIConfig.FILE_PATH, config=str(profile / "libvmi.conf"))


def libvmi_tasks(vmi):
    link, pid, name = (vmi.get_offset(f"linux_{key}") for key in ("tasks", "pid", "name"))
    first = task = vmi.translate_ksym2v("init_task")
    while (task := vmi.read_addr_va(task + link, 0) - link) != first:
        yield vmi.read_32_va(task + pid, 0), vmi.read_str_va(task + name, 0)
