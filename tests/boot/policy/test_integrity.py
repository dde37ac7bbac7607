"""`integrity`, against a module that makes each kind of change and says whether it took effect."""

import re

import pytest

from tests.boot.guest import sh
from underwatch.linux.btf import Kind

TRY = "/sys/module/meddle/parameters/try"
TRACING = "/sys/kernel/tracing"

# For each thing that the module can do: the kind of change, and how its instruction starts.
DEEDS = {
    "text {text:x}": ("text", "mov byte ptr"),
    "text-memcpy {text:x}": ("text", ("mov", "rep movs")),
    "rodata {rodata:x}": ("rodata", "mov byte ptr"),
    "idt": ("idt", "mov byte ptr"),
    "lidt": ("idt", "lidt"),
    **dict.fromkeys(("lstar", "cstar", "star", "sysenter"), ("msr", "wrmsr")),
    "wp": ("cr0", "mov cr0"),
    **dict.fromkeys(("smep", "smap"), ("cr4", "mov cr4")),
}
ORDINARY_LIFE = f"""
cd {TRACING}; echo 'vfs_*' '*sys_*' > set_ftrace_filter
for tracer in function function_graph nop; do echo $tracer > current_tracer; ls / > /dev/null; done
echo > set_ftrace_filter
echo 1 > events/sched/enable; echo 0 > events/sched/enable
for on in 1 0; do echo $on > /proc/sys/kernel/sched_schedstats; done
echo 'r:ours vfs_read' > kprobe_events; echo 'p:inner {{inner}}' >> kprobe_events
echo 1 > events/kprobes/enable; sleep 0.5; grep -q OPTIMIZED {{listing}}
echo 0 > events/kprobes/enable; echo > kprobe_events; sleep 0.5
bpf-attach {{function}}
for on in 0 1; do echo $on > /sys/devices/system/cpu/cpu1/online; done
"""


@pytest.fixture
def addresses(machine):
    """Of bytes that nothing uses, and in the text far from any that reads as an INT3."""
    kernel = machine.kernel()
    start = kernel.symbols["__x64_sys_swapoff"]
    plain = re.search(rb"[^\x33\xcc]{16}", kernel.memory.read(start, 256))
    return {"text": start + plain.start() + 8, "rodata": kernel.symbols["linux_proc_banner"]}


@pytest.fixture
def meddle(machine):
    sh(machine, "insmod /meddle.ko")
    yield lambda deed, cpu: sh(
        machine, f"taskset {1 << cpu} echo {deed} > {TRY}; cat {TRY}"
    ).strip()
    sh(machine, "rmmod meddle")


@pytest.mark.parametrize("action", ["alert", "block"])
def test_each_kind_of_change_is_caught_with_its_writer(meddle, enforce, news, addresses, action):
    enforce(f'[integrity]\naction = "{action}"')
    for number, (deed, (change, instruction)) in enumerate(DEEDS.items()):
        said = meddle(deed.format(**addresses), number % 2)
        alert = (news("alert", kind="integrity") or pytest.fail(f"{deed} was missed"))[0]
        assert (deed, said) == (deed, "changed" if action == "alert" else "unchanged")
        assert (alert.change, alert.blocked, alert.comm, alert.cpu) == (
            change,
            action == "block",
            "echo",
            number % 2,
        )
        assert alert["caller" if "memcpy" in deed else "module"] == "meddle"
        assert alert.instruction.startswith(instruction)
        if change in addresses:
            assert alert.address == hex(addresses[change])


def test_the_kernels_patcher_is_no_disguise(machine, meddle, enforce, news, addresses):
    enforce("[integrity]")
    poke = machine.kernel().symbols["text_poke"]
    assert meddle(f"text-poke {addresses['text']:x} {poke:x}", 0) == "changed"
    places = {(e.change, int(e.address, 16) - addresses["text"]) for e in news("alert")}
    assert ("text", 0) in places <= {("text", 0), ("text", 1)}


def test_it_is_silent_through_ftrace_kprobes_bpf_and_hotplug_but_names_each_module(machine, news):
    kernel = machine.kernel()
    function = kernel.types.find("vfs_read", Kind.FUNCTION).id
    inner = kernel.entry_of(kernel.symbols["vfs_write"]) + 5 - kernel.symbols["vfs_write"]
    machine.enable("integrity")
    try:
        sh(machine, "grep -q debugfs /proc/mounts || mount -t debugfs none /sys/kernel/debug")
        places = {"inner": f"vfs_write+{inner}", "listing": "/sys/kernel/debug/kprobes/list"}
        sh(machine, ORDINARY_LIFE.format(function=function, **places))
        assert news("alert") == []
        sh(machine, "modprobe dummy; rmmod dummy; insmod /meddle.ko; rmmod meddle")
        assert [(e.change, e.module) for e in news("alert")] == [
            ("modules", "dummy"),
            ("modules", "meddle"),
        ]
    finally:
        machine.disable("integrity")
    sh(machine, "modprobe dummy; rmmod dummy")
    assert news("alert") == []


def test_modules_can_be_blocked_and_a_rollback_leaves_the_guards_up(machine, meddle, enforce, news):
    with machine.checkpoint() as checkpoint:
        enforce('[integrity]\naction = "ignore"\nmodules = "block"\ncr4 = "block"')
        checkpoint.rollback()
        assert machine.exec(["modprobe", "dummy"]).status != 0
        assert (meddle("smep", 0), meddle("smap", 1), meddle("wp", 0)) == (
            "unchanged",
            "unchanged",
            "changed",
        )
        assert {event.change for event in news("alert")} == {"modules", "cr4"}
