"""Probes that ask the host, and what a callback can do. The guest's own view is the truth."""

import errno
import re
import subprocess
import threading
import time

import pytest

from tests.boot.debug_package import vmlinux_with_dwarf
from tests.boot.guest import FIXED_ADDRESS, PATIENCE, sh
from tests.boot.hardware import device
from underwatch import UnderwatchError, connect

OURS = 'comm == "provoke"'
O_WRONLY_CREAT = 0o101


def test_a_callback_reads_and_writes_arguments_and_globals(machine, probes):
    seen = []

    def meddle(hit):
        seen.append((hit["name.name"], hit["mode"], hit["dfd"], hit["comm"]))
        hit["mode"] = 0o701
        hit["name.name[5]"] = ord("Y")
        hit['variable("panic_timeout", "int")'] = -7
        hit["init_uts_ns.name.domainname"] = b"below"

    probes.add("do_mkdirat", meddle)
    sh(machine, "umask 0; /bin/mkdir /tmp/X")
    assert seen == [(b"/tmp/X", 0o777, -100, b"mkdir")]
    shown = sh(
        machine, "stat -c %a /tmp/Y; rmdir /tmp/Y; cd /proc/sys/kernel; cat panic domainname"
    )
    sh(machine, "echo 0 > /proc/sys/kernel/panic")
    assert shown.split() == ["701", "-7", "below"]


def test_each_hit_on_two_cpus_is_asked_once_and_the_guest_stands_meanwhile(machine, probes):
    seen = []

    def decide(hit):
        before = hit["jiffies"]
        seen.append((hit["pid"], number := hit['at("struct pt_regs", arg0).dx'], hit.cpu))
        time.sleep(0.2 if number == 0 else 0)
        assert hit["jiffies"] == before
        if number % 3 == 0:
            hit.returns(-errno.EPERM)

    counter = probes.add("__x64_sys_prctl", when=OURS)
    probes.add("__x64_sys_prctl", decide, when=OURS)
    output = sh(machine, "taskset 1 provoke rename 30 & taskset 2 provoke rename 30; wait")
    assert output.split() == ["10", "10"]
    assert len(seen) == len(set(seen)) == counter.counts().matches == 60
    assert {cpu for _, _, cpu in seen} == {0, 1}


def test_a_call_may_sleep_while_other_hits_come(machine, probes):
    order = []

    def nap(hit):
        order.append("asleep")
        assert hit.call("_printk", "from below %d\n", 42) > 0
        before = hit["jiffies"]
        hit.call("msleep", 400)
        order.append(hit["jiffies"] - before)

    probes.add("__x64_sys_getppid", nap, when=OURS)
    probes.add("__x64_sys_prctl", lambda hit: order.append("other"), when=OURS)
    parent, own = sh(
        machine, "(sleep 0.1; provoke rename 1 >/dev/null) & provoke ppid; echo $$"
    ).split()
    assert parent == own
    assert order[:2] == ["asleep", "other"]
    assert order[2] >= 100  # At 250 a second.
    assert "from below 42" in sh(machine, "dmesg")


def write_file(hit, path):
    file, position = hit.call("filp_open", path, O_WRONLY_CREAT, 0o644), bytearray(8)
    assert hit.call("kernel_write", file, b"hello", 5, position) == 5 == position[0]
    assert hit.call("vfs_fsync", file, 0) == hit.call("filp_close", file, 0) == 0


def test_a_checkpoint_undoes_what_calls_did(machine, probes):
    def both(hit):
        with hit.undone():
            write_file(hit, "/tmp/undone")
        write_file(hit, "/tmp/kept")
        hit.returns(7)

    probe = probes.add("__x64_sys_getppid", both, when=OURS)
    assert (
        sh(machine, "provoke ppid; cat /tmp/kept; rm /tmp/kept; [ ! -e /tmp/undone ]") == "7\nhello"
    )
    assert probe.counts().matches == 1
    assert machine.checkpoints().open == []


def test_a_job_gets_a_thread_of_an_idle_kernel(machine, probes):
    assert probes.run(lambda hit: hit.call("strlen", "four")) == 4
    with pytest.raises(ZeroDivisionError):
        probes.run(lambda hit: 1 / 0)


def test_a_probe_says_what_happens_when_the_host_does_not_answer(machine, probes):
    answer = threading.Event()
    options = {"when": OURS, "timeout": 0.5}
    for otherwise, failures in (("-EPERM", "1\n"), (None, "0\n")):
        with probes.add(
            "__x64_sys_prctl", lambda hit: answer.wait(PATIENCE), otherwise=otherwise, **options
        ) as probe:
            assert sh(machine, "provoke rename 1") == failures
            assert probe.counts().unanswered == 1
    answer.set()


def test_a_client_that_goes_amid_a_call_leaves_the_task_whole(machine):
    calling = threading.Event()

    def nap(hit):
        calling.set()
        hit.call("msleep", 60_000)

    with connect(machine.socket) as other:
        other.probes().add("__x64_sys_getppid", nap, when=OURS, otherwise=-5)
        sh(machine, "provoke ppid > /tmp/late &")
        assert calling.wait(PATIENCE)
    assert (
        sh(machine, "until [ -s /tmp/late ]; do sleep 1; done; cat /tmp/late; rm /tmp/late")
        == "-1\n"
    )


def test_a_callback_that_fails_gets_its_fallback_and_is_reported(machine, probes):
    probes.add("__x64_sys_prctl", lambda hit: machine.exec(["true"]), when=OURS, otherwise="-EIO")
    assert sh(machine, "provoke rename 1") == "1\n"
    with pytest.raises(UnderwatchError, match="the guest is paused"):
        probes.check()


def test_a_callback_may_cancel_an_exception(machine, probes):
    def emulate(hit):
        assert hit.read(hit.registers["rip"], 2) == b"\x0f\x0b"
        hit.registers["rip"] += 2
        hit["regs.rax"] = hit["pid"]
        hit.cancel()

    with probes.add("exception:invalid_opcode", emulate, when=OURS):
        own, result = sh(machine, "echo $$; exec provoke ud2").split()
        assert result == own
    with probes.add("exception:invalid_opcode", lambda hit: None, when=OURS):
        assert machine.exec(["provoke", "ud2"]).status == 128 + 4


def test_page_faults_equal_the_kernels_tracepoint(machine, probes, news):
    event = "/sys/kernel/tracing/events/exceptions/page_fault_user"
    histogram = 'hist:keys=common_pid if comm == "provoke"'
    counter = probes.add("exception:page_fault", when=f"{OURS} and regs.cs & 3")
    probes.add(f"exception:page_fault(*) if address >> 12 == {FIXED_ADDRESS >> 12:#x}")
    shown = sh(
        machine, f"echo '{histogram}' > {event}/trigger; provoke fault; grep Hits {event}/hist"
    )
    sh(machine, f"echo '!{histogram}' > {event}/trigger")
    assert shown.split() == ["1", "Hits:", str(counter.counts().matches)]
    (hit,) = news("probe.hit")
    assert (hit.address, hit.error_code, hit.comm) == (hex(FIXED_ADDRESS + 8), 0b110, "provoke")


def test_a_callback_may_cancel_a_disk_request(machine, probes):
    asked = []

    def judge(hit):
        asked.append((hit["op"], hit["sector"], hit["sectors"]))
        if hit["sector"] == 16:
            hit.cancel()

    probes.add('disk if device != 0 and op == "write" and sector == 24 cancel')
    probes.add('disk if device != 0 and op == "write"', judge)
    write = f"yes | dd of={device(1)} bs=4096 count=1 iflag=fullblock oflag=direct seek={{}}"
    statuses = [
        machine.exec(["sh", "-c", write.format(block)], timeout=PATIENCE).status
        for block in (1, 2, 3, 4)
    ]
    assert statuses == [0, 1, 1, 0]
    assert set(asked) == {("write", sector, 8) for sector in (8, 16, 32)}
    written = b"y\n" * 2048
    assert machine.disk_image.read_bytes()[4096 : 5 * 4096] == written + bytes(8192) + written


def line_after_the_read(vmlinux):
    """`if (ret > 0)`, six before the end of `vfs_read`, which moves between releases."""
    words = ["gdb", "-batch", "-ex", "disassemble /s vfs_read", vmlinux]
    listing = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    lines = {int(line) for line in re.findall(r"^(\d+)\s+in \S*fs/read_write.c", listing, re.M)}
    return max(lines) - 6


@pytest.mark.full
def test_a_line_has_its_locals(machine, kernel, news):
    debug_info = vmlinux_with_dwarf(kernel)
    sh(machine, "echo 123456789 > /tmp/ten")
    line = line_after_the_read(debug_info)
    with machine.probes(debug_info=debug_info) as probes:
        place, when = f"fs/read_write.c:{line}", 'comm == "dd" and ret == 10'
        with probes.add(place, when=when, show="ret, generic_ro_fops.llseek"):
            sh(machine, "/bin/dd if=/tmp/ten count=1")
        (hit,) = news("probe.hit")
        seek = sh(machine, "grep -w generic_file_llseek /proc/kallsyms").split()[0]
        assert (hit.ret, hit.llseek) == (10, f"0x{seek}")
        probes.add(place, lambda hit: hit.assign("ret", 4), when=when)
        assert sh(machine, "/bin/dd if=/tmp/ten count=1") == "1234"
