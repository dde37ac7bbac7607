"""Someone is paged when a real hypervisor stops, or boots again."""

import os
import signal
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.boot.guest import PATIENCE, catch_up, of_type
from tests.boot.relay import Relay, attached
from tests.python.log.encoder import UNDERWATCH, read, underwatch
from tests.python.orders.peer import eventually
from tests.python.paging.receivers import pages_in
from underwatch import Machine, MachineError
from underwatch.emulator.options import MAX_BAUD
from underwatch.log.verification import verify_log

THREE_HEARTBEATS = 3  # Seconds.
PAGE = "cat >> pages"
PAGES = Path("pages")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def emulator_of(machine):
    return machine._assembly.emulator_pid


def kinds():
    return [page["kind"] for page in pages_in(PAGES)]


def seconds_to_a_page(stop):
    before, started = len(kinds()), time.monotonic()
    stop()
    eventually(lambda: len(kinds()) > before)
    return time.monotonic() - started


def next_heartbeat(machine):
    """To stop right after one is the worst case."""
    return next(e for e in machine.follow(PATIENCE, past=False) if e.type == "heartbeat")


def test_a_machine_that_stops_is_paged_within_three_heartbeats():
    argv = [UNDERWATCH, "attach", "--baud", str(MAX_BAUD), "--log", "log", "--on-alert", PAGE]
    with (
        closing(Relay()) as relay,
        Machine(cable=relay.plug, memory=192) as machine,
        subprocess.Popen([*argv, relay.url], stderr=subprocess.DEVNULL) as recorder,
    ):
        try:
            eventually(lambda: Path("log").exists() and of_type(read(Path("log"))[0], "heartbeat"))
            last, pid = next_heartbeat(machine), emulator_of(machine)
            seconds = seconds_to_a_page(lambda: os.kill(pid, signal.SIGKILL))
        finally:
            recorder.terminate()
        with suppress(MachineError):
            machine.stop()
    page = pages_in(PAGES)[-1]
    assert (page["kind"], page["boot"]) == ("heartbeat.missing", last.boot)
    assert (page["seq"] >= last.seq, seconds < THREE_HEARTBEATS) == (True, True), seconds
    assert read(Path("log"), types="alert")[0] == pages_in(PAGES)
    assert verify_log("log")


@pytest.mark.full
def test_run_pages_an_emulator_that_is_suspended_or_dies():
    machine = Machine(memory=192, log="log", on_alert=PAGE).start()
    pid = emulator_of(machine)
    try:
        next_heartbeat(machine)
        assert seconds_to_a_page(lambda: os.kill(pid, signal.SIGSTOP)) < THREE_HEARTBEATS
        os.kill(pid, signal.SIGCONT)
        catch_up(machine)
    finally:
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(MachineError, match="died"):
            machine.exec(["true"])
        machine.stop()
    assert [page["detail"].split()[-1] for page in pages_in(PAGES)] == ["suspended", "died"]
    assert read(Path("log"), types="alert")[0] == pages_in(PAGES)
    assert verify_log("log", head=machine.head)


@pytest.mark.full
def test_an_orderly_run_pages_only_what_its_guest_did_and_keeps_its_head():
    Path("policy").write_text('[guard]\nread_only = ["/etc/passwd"]')
    options = [
        "--log=log",
        "--policy=policy",
        "--head-file=heads",
        f"--on-alert={PAGE}; echo paged",
    ]
    script = "rm /etc/passwd; echo done"
    result = underwatch("run", *options, "--", "sh", "-c", script, timeout=PATIENCE)
    assert (result.returncode, result.stdout, kinds()) == (0, "done\n", ["guard"])
    (found,) = verify_log("log", head="heads").recordings
    assert (found.verdict, found.closed) == ("intact", True)
    assert result.stderr.endswith(f"the log's head is {found.head}\n")


@pytest.mark.full
def test_a_reboot_and_then_other_settings_are_paged_across_recorders():
    options = {"log": "log", "on_alert": PAGE}
    with closing(Relay()) as relay:
        with attached(relay, **options), Machine(cable=relay.plug, restart=True) as machine:
            machine.reboot()
        first, second = of_type(machine.events, "boot")
        assert [event.kind for event in of_type(machine.events, "alert")] == kinds() == ["reboot"]
    setting = {"machine": "another-name"}
    with (
        closing(Relay()) as relay,
        attached(relay, **options),
        Machine(cable=relay.plug, setting=setting) as machine,
    ):
        third = machine.wait_for("boot")
    assert kinds() == ["reboot", "reboot", "settings.changed"]
    reboot, _, changed = pages_in(PAGES)
    assert (reboot["previous_boot"], reboot["boot"]) == (first.boot, second.boot)
    assert (changed["previous_hash"], changed["hash"]) == (first.settings_hash, third.settings_hash)
    assert verify_log("log")
