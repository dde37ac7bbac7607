"""`underwatch run`, as a script would use it."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.boot.signals import signalled_at_first_message
from underwatch import Machine, MachineError, gpt, host, read_log
from underwatch.emulator import boot_disk, initramfs, parts
from underwatch.emulator.hardware import Controller
from underwatch.paths import data_file

RUN = [Path(sys.executable).with_name("underwatch"), "run"]
SPIN = "echo spinning | tee /note; while :; do :; done"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(options, script):
    command = [*RUN, *options.split(), "--", "sh", "-c", script]
    return subprocess.run(command, capture_output=True, text=True)


@contextmanager
def started(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*RUN, *arguments], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(probe, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def emulator_of(process):
    """Its folder in /proc."""
    with suppress(OSError):
        for children in Path(f"/proc/{process.pid}/task").glob("*/children"):
            for child in children.read_text().split():
                if re.match(rb"[^\0]*/bochs\0-q", Path(f"/proc/{child}/cmdline").read_bytes()):
                    return Path(f"/proc/{child}")
    return None


def is_dead(process_folder):
    try:
        return "(zombie)" in (process_folder / "status").read_text()
    except OSError:
        return True


def last_line(text):
    assert "Traceback" not in text
    return text.splitlines()[-1]


def test_output_status_files_disk_and_log_all_come_back():
    Path("in").write_text("payload")
    Path("disk").write_bytes(bytes(512))
    script = "cat /in; echo oops >&2; cp /in /out; cat /in > /dev/sdb; uw mark last; exit 3"
    result = run("--copy in:/in --collect /out:new/out --disk disk --log log", script)

    assert (result.returncode, result.stdout) == (3, "payload")
    assert "oops\n" in result.stderr
    assert "process.start" in result.stderr
    assert Path("new/out").read_text() == "payload"
    assert Path("disk").read_bytes() == b"payload".ljust(512, b"\0")
    events = list(read_log("log"))
    assert (events[0].type, events[-1].type) == ("boot", "shutdown")
    assert [event.text for event in events if event.type == "mark"] == ["last"]
    assert {path.name for path in Path().iterdir()} == {"in", "disk", "log", "new"}


def test_a_timeout_while_booting_gives_124():
    result = run("--timeout 1", "true")
    assert result.returncode == 124
    assert "timeout of 1 s" in last_line(result.stderr)


def test_killing_the_starter_leaves_neither_the_emulator_nor_its_files():
    with started() as process:
        emulator = eventually(lambda: emulator_of(process))
        folder = Path(str((emulator / "cwd").readlink()).removesuffix(" (deleted)"))
        eventually(lambda: not folder.exists())
        # Stopped, it cannot die of a broken pipe instead.
        os.kill(int(emulator.name), signal.SIGSTOP)
        process.kill()
        eventually(lambda: is_dead(emulator), seconds=5)


def test_the_emulators_death_gives_125():
    with started("--", "true") as process:
        os.kill(int(eventually(lambda: emulator_of(process)).name), signal.SIGKILL)
        assert "the emulator died: signal 9" in last_line(process.communicate()[1])
        assert process.returncode == 125


def test_an_unknown_cpu_model_is_refused_with_the_choices():
    result = run("--cpu-model z80", "true")
    assert result.returncode == 1
    assert "corei7_skylake_x" in last_line(result.stderr)


@pytest.mark.full
def test_a_timeout_in_the_command_still_collects_and_drains():
    result = run("--timeout 60 --collect /note:note --log log", SPIN)
    assert (result.returncode, result.stdout) == (124, "spinning\n")
    assert Path("note").read_text() == "spinning\n"
    assert list(read_log("log"))[-1].type == "shutdown"


@pytest.mark.full
@pytest.mark.parametrize(
    ("number", "command", "status"),
    [(signal.SIGTERM, [], 0), (signal.SIGINT, ["sh", "-c", SPIN], 130)],
)
def test_a_signal_stops_the_machine_in_order(number, command, status):
    with started("--log", "log", "--collect", "/etc/hostname:name", "--", *command) as process:
        stream, sign = (process.stdout, "spinning") if command else (process.stderr, "is up")
        assert any(sign in line for line in stream)
        process.send_signal(number)
        process.communicate()
    assert process.returncode == status
    assert Path("name").read_text() == "guest\n"
    assert list(read_log("log"))[-1].type == "shutdown"


@pytest.mark.full
def test_a_signal_is_no_failure_from_the_moment_that_the_machine_is_up():
    result = signalled_at_first_message([*RUN, "--quiet"], signal.SIGTERM)
    assert (result.returncode, "is up" in result.stderr) == (0, True), result.stderr


@pytest.mark.full
def test_a_closed_pipe_ends_the_run():
    with started("--quiet", "--", "yes") as process:
        assert process.stdout.readline() == "y\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.full
@pytest.mark.parametrize(
    ("options", "script", "words"),
    [
        ("", "echo c > /proc/sysrq-trigger", "kernel panicked: sysrq triggered crash"),
        ("", "reboot -f", "was reset before the command ended"),
        ("", "poweroff -f", "powered off before the command ended"),
        ("--setting colour=red", "true", "colour"),
        ("--setting panic_after=1", "sleep 100", "uw::"),
    ],
)
def test_a_failed_machine_gives_125_and_the_reason(options, script, words):
    result = run(options, script)
    assert result.returncode == 125
    assert words in last_line(result.stderr)


@pytest.mark.full
def test_packages_give_a_working_compiler():
    Path("hello.c").write_text('#include <stdio.h>\nint main(void) { puts("hello"); }\n')
    packages = "--package gcc --package make --package libc6-dev"
    result = run(f"{packages} --copy hello.c:/tmp", "cd /tmp && make -s hello && ./hello")
    assert (result.returncode, result.stdout) == (0, "hello\n")


@pytest.mark.full
def test_a_debian_kernel_given_as_a_file_finds_its_modules():
    Path("vmlinuz").write_bytes(parts.kernel("6.12", print).image.read_bytes())
    result = run("--kernel vmlinuz", "modprobe msr && uname -r")
    assert result.stdout.startswith("6.12.")


@pytest.mark.full
def test_a_machine_restarts_with_its_files_and_a_new_boot_id():
    with Machine(restart=True) as machine:
        machine.exec(["touch", "/kept"], check=True)
        machine.reboot(timeout=180)
        machine.exec(["ls", "/kept"], check=True)
    assert len({event.boot for event in machine.events if event.type == "boot"}) == 2


@pytest.mark.full
def test_a_failure_that_nobody_waited_for_is_raised_at_the_end():
    machine = Machine(native=True).start()
    machine.exec(["sh", "-c", "(sleep 1; echo c > /proc/sysrq-trigger) &"])
    eventually(lambda: "end Kernel panic" in machine.console)
    with pytest.raises(MachineError, match="panicked"):
        machine.stop()


@pytest.mark.full
def test_an_efi_program_runs_in_linuxs_place_and_gets_its_options():
    program = parts.kernel("6.1", print).image
    with Machine(efi_program=program, append=r"initrd=\absent", timeout=300) as machine:
        assert machine.wait() == "power-off"
    assert "Failed to open file: absent" in machine.console
    assert "underwatch: version" in machine.link_text


@pytest.mark.full
@pytest.mark.parametrize("native", [False, True])
def test_the_users_disk_boots_as_the_first_disk(native):
    """Its boot loader is Underwatch's own, which under our hypervisor finds no VT-x and goes on."""
    kernel, image = parts.kernel("6.1", print), Path("disk")
    (extent,) = gpt.create(image, [("esp", gpt.EFI_SYSTEM, 64 << 20)])
    Path("EFI/BOOT").mkdir(parents=True)
    Path("EFI/BOOT/BOOTX64.EFI").write_bytes(data_file("underwatch.efi").read_bytes())
    Path("EFI/BOOT/underwatch.conf").write_text(
        "next = /vmlinuz\nport = com2\non_failure = boot\nmachine = theirs\n"
        "next_options = initrd=initrd console=ttyS0 cryptomgr.notests\n"
    )
    Path("vmlinuz").write_bytes(kernel.image.read_bytes())
    Path("initrd").write_bytes(
        initramfs.build(kernel.layer, Controller.IDE, boot_disk.ROOT_PARTITION)
    )
    host.run("mformat", "-i", f"disk@@{extent.offset}", "-T", str(extent.size // 512), "::")
    host.run("mcopy", "-i", f"disk@@{extent.offset}", "-s", "EFI", "vmlinuz", "initrd", "::")

    with Machine(boot_disk=image, native=native, setting="machine=ours", timeout=300) as machine:
        sectors = machine.wait_for_console(r"\[sda\] (\d+) 512-byte")[1]
    assert int(sectors) * 512 == image.stat().st_size
    assert machine.events[0].machine == ("theirs" if native else "ours")
