"""Probes that the hypervisor serves alone, against the kernel's own trace and /proc."""

import errno
import json
import re
import signal
import struct
import subprocess

import pytest

from tests.boot.guest import PATIENCE, sh
from tests.boot.linux.truth import UNDERWATCH, command
from tests.boot.signals import signalled_at_first_message
from underwatch import ProbeError, connect

TRACING = "/sys/kernel/tracing"
HISTOGRAM = 'hist:keys=common_pid if comm == "provoke"'
TOGGLE = f"""
cd {TRACING}; echo __x64_sys_prctl __set_task_comm > set_ftrace_filter
while [ ! -e /tmp/done ]; do
    for tracer in function nop function_graph nop; do
        echo $tracer > current_tracer; echo 1 > events/task/task_rename/enable
        echo 0 > events/task/task_rename/enable
    done
    echo toggled
done
echo > set_ftrace_filter
"""


def static_key_in(kernel, function):
    """Where the kernel's own table of jump labels has the tracepoint of a rename in a function."""
    start, end = (kernel.symbols[f"__{edge}___jump_table"] for edge in ("start", "stop"))
    tracepoint = kernel.symbols["__tracepoint_task_rename"]
    key = tracepoint + kernel.types.offset("tracepoint", "key")
    entries = struct.iter_unpack("<iiq", kernel.memory.read(start, end - start))
    (site,) = (
        at + code
        for at, (code, _, to_key) in zip(range(start, end, 16), entries, strict=True)
        if (at + 8 + to_key) & ~3 == key and kernel.symbols.lookup(at + code)[0].name == function
    )
    return site


def test_counts_equal_the_tracepoints_while_two_cpus_hammer_and_the_kernel_patches(machine, probes):
    places = [
        "__x64_sys_prctl",
        "__x64_sys_prctl:return",
        static_key_in(probes.kernel, "__set_task_comm"),
    ]
    armed = [probes.add(place, when='comm == "provoke"', by="regs.gs_base") for place in places]
    events = [f"{TRACING}/events/syscalls/sys_{edge}_prctl" for edge in ("enter", "exit")]
    for event in events:
        sh(machine, f"echo '{HISTOGRAM}' > {event}/trigger")
    hammer = "until [ $(wc -l < /tmp/toggles) -ge 2 ]; do taskset {} provoke rename 2000; done"
    sh(
        machine,
        f"rm -f /tmp/done; : > /tmp/toggles; ({TOGGLE}) >> /tmp/toggles &\n"
        f"({hammer.format(1)}) & one=$!; {hammer.format(2)}; wait $one; touch /tmp/done; wait",
    )
    entries, exits = (
        int(re.search(r"Hits: (\d+)", sh(machine, f"cat {e}/hist"))[1]) for e in events
    )
    for event in events:
        sh(machine, f"echo '!{HISTOGRAM}' > {event}/trigger")
    assert entries == exits >= 4000
    assert [probe.counts()[1:] for probe in armed] == [(entries, 0, 0)] * 3
    for probe in armed:
        assert len(probe.tally()) == 2
        assert sum(probe.tally().values()) == entries


def test_the_guest_cannot_see_a_probe(machine, probes):
    address = probes.kernel.symbols["__x64_sys_prctl"]
    headers = machine.exec(["head", "-c", "4096", "/proc/kcore"]).stdout
    segments = struct.iter_unpack("<8xQQ8xQ16x", headers[64:][: 56 * headers[56]])
    at = next(at + address - start for at, start, size in segments if 0 <= address - start < size)
    look = f"dd if=/proc/kcore bs=64 count=1 iflag=skip_bytes skip={at} 2>/dev/null | xxd -p"
    before = sh(machine, look)
    probe = probes.add("__x64_sys_prctl", when='comm == "provoke"')
    assert sh(machine, look) == before
    assert bytes.fromhex(before) == probes.kernel.memory.read(address, 64)
    sh(machine, "provoke rename 3")
    assert probe.counts().matches == 3


def test_fetches_agree_with_the_guests_own_tools(machine, probes, news):
    sh(machine, "mkdir -p /tmp/a/b /mnt/t; mount -t tmpfs none /mnt/t; echo 1234 > /mnt/t/f")
    show = (
        "path(file), file->f_inode->i_ino, count, data=bytes(buf, 3), uid, offset=pos[0], jiffies"
    )
    probes.add(
        "vfs_write", when='file.f_path.dentry.d_name.name in ("f", "g")', show=show, name="w"
    )
    pid, inode = sh(machine, "echo $$; echo abc >> /mnt/t/f; stat -c %i /mnt/t/f").split()
    sh(machine, "echo de > /tmp/a/b/g; echo other > /tmp/a/b/ff; umount /mnt/t")
    first, second = news("probe.hit", probe="w")
    assert (first.path, first.i_ino, first.pid, first.comm) == (
        "/mnt/t/f",
        int(inode),
        int(pid),
        "sh",
    )
    assert (first["count"], first.data, first.uid) == (4, b"abc".hex(), 0)
    assert (second.path, second.offset) == ("/tmp/a/b/g", 0)
    assert second.jiffies >= first.jiffies > 0


def test_a_return_has_the_result_and_the_arguments_of_the_call(machine, probes, news):
    probes.add('do_mkdirat:return(mode, retval) if comm == "mkdir"')
    sh(machine, "/bin/mkdir /tmp/new; /bin/mkdir /tmp/new || true; rmdir /tmp/new")
    assert [(e.mode, e.retval) for e in news("probe.hit")] == [(0o777, 0), (0o777, -errno.EEXIST)]


def test_a_verdict_takes_the_functions_place(machine, probes):
    with probes.add('__x64_sys_prctl if comm == "provoke" return -EPERM'):
        assert sh(machine, "provoke rename 5") == "5\n"
    with probes.add('__x64_sys_prctl if at("struct pt_regs", arg0).dx >= 3 return -EPERM'):
        assert sh(machine, "provoke rename 5") == "2\n"
    with probes.add("__x64_sys_getppid:return return 4242"):
        assert sh(machine, "provoke ppid") == "4242\n"
    assert sh(machine, "provoke rename 5") == "0\n"


def test_filters_by_process_and_by_descent(machine, probes):
    script = """
    mkfifo /tmp/go /tmp/old; (read x < /tmp/old; provoke rename 1) &
    read x < /tmp/go; echo > /tmp/old; wait; provoke rename 10
    (setsid sh -c 'sleep 0.05; provoke rename 100; touch /tmp/orphan' &)
    until [ -e /tmp/orphan ]; do sleep 0.01; done; exec provoke rename 1000
    """
    pid = int(
        sh(
            machine,
            f"rm -f /tmp/go /tmp/old /tmp/orphan; ({script}) >/dev/null & echo $!; sleep 0.1",
        )
    )
    own, family = (
        probes.add('__x64_sys_prctl if comm == "provoke"', pid=pid, descendants=descendants)
        for descendants in (False, True)
    )
    sh(machine, f"provoke rename 7; echo > /tmp/go; while [ -e /proc/{pid} ]; do sleep 0.01; done")
    assert (own.counts().matches, family.counts().matches) == (1000, 1111)


def test_a_module_is_probed_by_its_own_types_and_may_be_unloaded(machine, probes, news):
    sh(machine, "modprobe loop; head -c 65536 /dev/zero > /tmp/image")
    probe = probes.add("loop_configure(lo.lo_number)")
    sh(machine, "losetup -o 512 /dev/loop2 /tmp/image; losetup -d /dev/loop2")
    assert [event.lo_number for event in news("probe.hit")] == [2]
    sh(machine, "rmmod loop; for m in dummy overlay loop; do modprobe $m; rmmod $m; done")
    probe.remove()
    assert "Oops" not in sh(machine, "dmesg")


def test_what_probes_have_learnt_goes_back_with_a_rollback(machine, probes):
    probe = probes.add('__x64_sys_prctl if comm == "provoke"', by="1")
    sh(machine, "provoke rename 3")
    with machine.checkpoint():
        sh(machine, "provoke rename 4")
        assert probe.tally() == {1: 7}
    assert probe.tally() == {1: 3}
    sh(machine, "provoke rename 2")
    assert probe.tally() == {1: 5}


def test_probes_end_with_their_client_and_a_lasting_set_does_not(machine):
    refusal = '__x64_sys_prctl if comm == "provoke" return -EPERM'
    for name, failures in ((None, "0\n"), ("kept", "2\n")):
        with connect(machine.socket) as other:
            other.probes(name).add(refusal)
            assert sh(machine, "provoke rename 2") == "2\n"
        assert sh(machine, "provoke rename 2") == failures
    machine.probes("kept").lift()
    assert sh(machine, "provoke rename 2") == "0\n"


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("vfs_wrte", "no function `vfs_wrte`: did you mean `vfs_write`?"),
        (
            "vfs_write(file.f_inod)",
            "in `file.f_inod`, column 6: `struct file` has no `f_inod`: did you mean `f_inode`?",
        ),
        ("vfs_write if 1 and cuont > 1", "column 7: there is no `cuont`: did you mean `count`?"),
        ("vfs_write return -EPREM", "did you mean `EPERM`?"),
        ("vfs_write+16 return 0", "only a function's entry or return"),
        ("vfs_write(nr_threads, panic_timeout)", 'write variable("panic_timeout", "ITS TYPE")'),
        ("read_write.c:400", "needs the kernel's DWARF: install linux-image-"),
        ("exception:pagefault", "did you mean `page_fault`?"),
        ("0x1000", "0x1000 is not in the kernel"),
    ],
)
def test_a_bad_probe_is_told_where_and_what_to_do(probes, spec, complaint):
    with pytest.raises(ProbeError, match=re.escape(complaint)):
        probes.add(spec)


def test_a_signal_ends_a_count_from_the_moment_that_it_is_armed(machine):
    words = [UNDERWATCH, "probe", "--socket", machine.socket, "--json", "schedule", "--by", "pid"]
    result = signalled_at_first_message(words, signal.SIGTERM)
    assert (result.returncode, "probing schedule" in result.stderr) == (0, True), result.stderr
    assert "matches" in json.loads(result.stdout)


def test_the_command_prints_hits_until_it_is_interrupted(machine):
    words = [UNDERWATCH, "probe", "--socket", machine.socket, "--json", "do_unlinkat(name.name)"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"probing do_unlinkat" in process.stderr.readline()
        sh(machine, "touch /tmp/x; rm /tmp/x")
        hit = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 0
    assert (hit["type"], hit["probe"], hit["name"]) == ("probe.hit", "do_unlinkat", "/tmp/x")
    counts = json.loads(
        command(machine, "probe", "schedule", "--by", "pid", "--duration", "1", "--json").stdout
    )
    assert sum(row["count"] for row in counts["by"]) >= counts["matches"] > 0
    result = command(machine, "probe", "vfs_write if count = 1")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "write `==`" in result.stderr
