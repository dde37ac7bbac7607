"""The program that owns a link, from its start to its end and across boots."""

import hashlib
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.boot.guest import PATIENCE, catch_up, machine_with_programs, of_type, sh
from tests.boot.landmark import complaint, output
from tests.boot.relay import Relay, attached, cabled
from tests.python.log.encoder import END, UNDERWATCH, framed, underwatch, varint
from tests.python.orders.peer import eventually
from underwatch import LapsedError, LinkError, Machine, UnderwatchError, connect, read_log
from underwatch.emulator import parts
from underwatch.linux.errors import UnsupportedKernelError


@pytest.mark.full
def test_run_is_found_without_a_path_and_stops_while_paused(tmp_path):
    path, log = tmp_path / "socket", tmp_path / "log"
    environment = os.environ | {"XDG_RUNTIME_DIR": str(tmp_path), "UNDERWATCH_SOCKET": ""}

    def client(*arguments):
        result = underwatch(*arguments, env=environment, timeout=PATIENCE)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    argv = [UNDERWATCH, "run", "-q", "--socket", path, "--log", log, "--enable", "names"]
    argv += ["--collect", f"/note:{tmp_path}/note"]
    with subprocess.Popen(argv, env=environment) as process:
        try:
            eventually(lambda: path.exists() or process.poll(), PATIENCE)
            client("exec", "--", "sh", "-c", "echo kept > /note")
            client("pause")
            assert json.loads(client("status", "--json"))["paused"]
            client("stop")
            events = list(read_log(log))
            assert (path.exists(), (tmp_path / "note").read_text()) == (False, "kept\n")
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
    assert of_type(events, "process.exec")[0].argv == ["sh", "-c", "echo kept > /note"]
    assert events[-1].type == "shutdown"
    assert list((tmp_path / "underwatch").iterdir()) == []


def test_with_orders_disabled_the_link_only_reports():
    with cabled(setting="orders=no") as (machine, relay), attached(relay) as guest:
        eventually(lambda: guest.socket, PATIENCE)
        for command in ("status", "pause", "read --physical 0", "enable names"):
            assert "orders = yes" in complaint(guest, *command.split())

        boot = int(machine.wait_for("boot").boot, 16) % 2**32
        hello, pause = varint(0) + b"\x01\x01\x7f", varint(boot) + b"\x02\x05"
        for order in (hello, hello, pause, pause):
            relay.inject(END + framed(order))
            sh(machine, "sleep 0.3")
        assert guest.wait_for("mark", text=catch_up(machine).text, timeout=PATIENCE)
        assert b"\xc1\x52" not in relay.capture
        assert of_type(machine.events, "pause") == []


@pytest.mark.full
def test_names_with_orders_disabled_is_an_error_at_the_start():
    with pytest.raises(LinkError, match="orders = yes"):
        Machine(enable="names", setting="orders=no").start()


@pytest.mark.full
def test_a_native_machine_takes_commands_and_no_orders():
    with Machine(native=True) as machine:
        assert output(machine, "exec", "echo", "hello") == b"hello\n"
        assert "--native" in complaint(machine, "status")


@pytest.mark.full
def test_each_boot_gets_a_new_session_and_names_again():
    with machine_with_programs(restart=True, enable="names", kernel="6.12") as machine:
        first = machine.info.boot
        machine.debugger().breakpoint("__x64_sys_kexec_load")
        machine.reboot()
        machine.exec(["echo", "again"])
        with pytest.raises(LapsedError):
            machine.status()
        event = machine.wait_for("process.exec", argv=["echo", "again"], timeout=PATIENCE)
        assert first != event.boot == machine.info.boot


@pytest.mark.full
def test_a_kernel_that_names_cannot_read_is_an_error_and_leaves_it_off(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERWATCH_PROFILES", str(tmp_path))
    with Machine() as machine:
        btf = int(sh(machine, "grep -m 1 ' __start_BTF$' /proc/kallsyms").split()[0], 16)
        with machine.paused():
            machine.memory(cpu=0).write(btf, bytes(64))
        with connect(machine.socket) as guest, pytest.raises(UnsupportedKernelError):
            guest.enable("names")
        assert "names" in machine.status()["services_off"]
        assert sh(machine, "echo fine") == "fine\n"


@pytest.mark.full
def test_on_event_cannot_wait_for_its_own_thread():
    errors = []

    def on_event(event):
        if event.type == "mark":
            with pytest.raises(UnderwatchError, match="another thread") as raised:
                machine.status()
            errors.append(raised.value)

    with Machine(on_event=on_event) as machine:
        catch_up(machine)
    assert len(errors) == 1


@pytest.mark.full
def test_attach_arms_names_during_a_boot_and_dumps_through_noise(tmp_path):
    vmlinuz, notices, copied = parts.kernel("6.12", lambda step: None).image, [], []

    def until_much_noise(done, total):
        copied.append(done)
        if relay.to_host.count > 300:
            raise KeyboardInterrupt

    options = {"enable": "names", "kernel": vmlinuz, "lease": 600, "on_notice": notices.append}
    with (
        ThreadPoolExecutor() as pool,
        closing(Relay()) as relay,
        attached(relay, **options) as guest,
        Machine(cable=relay.plug, kernel="6.12", memory=256) as machine,
    ):
        pool.submit(list, guest)
        eventually(lambda: sh(machine, "true") or of_type(guest.events, "process.exec"), PATIENCE)
        with guest.paused():
            with relay.noisy(), pytest.raises(KeyboardInterrupt):
                guest.dump(tmp_path / "ram", format="raw", on_copied=until_much_noise)
            left = copied[-1]
            with (tmp_path / "ram.partial").open("rb") as file:
                for ram in guest.memory_map():
                    data = os.pread(file.fileno(), size := min(len(ram), left), ram.start)
                    assert hashlib.sha256(data).digest() == guest.physical.hash(ram.start, size)
                    left -= size
    assert [notice.text for notice in notices if notice.kind == "machine"] == []
