"""`attach`, with a pseudo-terminal or a loopback server as the machine."""

import itertools
import json
import os
import signal
import socket
import subprocess
import termios
import threading
import time
import tty

import pytest

from tests.python.log.chained import files_of, link_bytes, record
from tests.python.log.encoder import UNDERWATCH, Script, busy_boot, read, underwatch
from tests.python.paging.receivers import Hook, pages_in
from underwatch.errors import UnderwatchError
from underwatch.log import attach
from underwatch.log.verification import verify_log
from underwatch.owner import recording

pytestmark = pytest.mark.timeout(120)
PATIENT = 1000  # seconds of silence: no alert, however busy the machine is


class Cable:
    """A pseudo-terminal behind a link of fixed name, as /dev/serial/by-id has them."""

    def __init__(self, path):
        self.path = path
        self.plug()

    def plug(self):
        self.near, self.far = os.openpty()
        tty.setraw(self.far)
        self.path.symlink_to(os.ttyname(self.far))

    def unplug(self):
        self.path.unlink()
        os.close(self.near)
        os.close(self.far)

    def send(self, *frames):
        data = b"".join(frames)
        while data:
            data = data[os.write(self.near, data) :]


@pytest.fixture
def cable(tmp_path):
    cable = Cable(tmp_path / "port")
    yield cable
    if cable.path.is_symlink():
        cable.unplug()


@pytest.fixture(scope="module")
def frames():
    return busy_boot().frames()


@pytest.fixture
def start(cable, log):
    started = []

    def start(*options):
        command = [UNDERWATCH, "attach", cable.path, "--log", log, f"--silence={PATIENT}", *options]
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True))
        assert "listening" in started[-1].stderr.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def take(attachment, count):
    return list(itertools.islice(attachment, count))


def seqs(events):
    return [event["seq"] for event in events]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_shows_and_records_until_it_is_stopped(cable, log, frames, start, stop):
    process = start("--baud", "921600")
    assert termios.tcgetattr(cable.far)[4] == termios.B921600
    cable.send(*frames[:15])
    lines = [process.stderr.readline() for _ in range(13)]
    process.send_signal(stop)
    output = process.communicate()
    last_words = f"underwatch: the log's head is {verify_log(log).recordings[0].head}\n"
    assert (output, process.returncode) == (("", last_words), 0)
    assert [line.split()[2] for line in lines] == ["boot", *["process.start", "process.exit"] * 6]
    events, notices = read(log)
    assert (seqs(events), notices) == (list(range(15)), [])


def test_a_killed_recorder_loses_nothing_and_the_next_continues(cable, log, frames, start):
    first = start("--json")
    cable.send(*frames[:7], frames[7][:5])
    shown = [json.loads(first.stdout.readline()) for _ in range(7)]
    wait_until(lambda: link_bytes(log).endswith(frames[7][:5]))
    first.kill()
    first.wait()
    assert read(log)[0] == shown
    second = start("--json")
    cable.send(frames[7][5:], *frames[8:])
    shown += [json.loads(second.stdout.readline()) for _ in range(9)]
    assert seqs(shown) == list(range(16))
    assert read(log) == (shown, [])


def test_recording_goes_on_while_nobody_reads_the_output(cable, log, start):
    start("--json")
    cable.send(Script().processes(3000).wire())
    wait_until(lambda: len(read(log)[0]) == 6001)


def test_it_joins_in_the_middle_of_a_frame(cable, frames):
    notices = []
    with attach(cable.path, silence=PATIENT, on_notice=notices.append) as machine:
        cable.send(frames[1][4:], *frames[2:])
        events = take(machine, 14)
    assert seqs(events) == list(range(2, 16))
    assert {(event.machine, event.boot) for event in events} == {("lab-1", "0123456789abcdee")}
    assert "joined a boot at seq 2" in notices[-1].text


def test_it_survives_the_port_vanishing_and_returning(cable, log, frames):
    notices = []
    with attach(cable.path, log=log, silence=1, on_notice=notices.append) as machine:
        cable.send(*frames[:6])
        take(machine, 6)
        cable.unplug()
        (alert,) = take(machine, 1)
        cable.plug()
        cable.send(*frames[8:])
        take(machine, 8)
    assert alert.kind == "heartbeat.missing"
    assert seqs(read(log, types=["boot", "process", "heartbeat"])[0]) == [*range(6), *range(8, 16)]
    for words in ("is gone", "is back", "2 events before seq 10 left the hypervisor"):
        assert any(words in notice.text for notice in notices)


def test_each_silence_gives_one_alert_in_the_log(cable, log, frames):
    cable.send(*frames[:6])
    with attach(cable.path, log=log, silence=0.2, on_notice=lambda _: None) as machine:
        live = take(machine, 7)
        time.sleep(0.6)
        cable.send(frames[6])
        live += take(machine, 2)
    alerts, _ = read(log, types="alert")
    assert alerts == [live[6], live[8]]
    assert [(a.kind, a.severity, a.machine, a.seq) for a in alerts] == [
        ("heartbeat.missing", "high", "lab-1", seq) for seq in (5, 6)
    ]


def test_a_machine_that_died_between_two_recorders_gives_an_alert(cable, log, frames):
    log.write_bytes(b"".join(frames))
    with attach(cable.path, log=log, silence=0.1) as machine:
        (alert,) = take(machine, 1)
    assert (alert.kind, alert.boot) == ("heartbeat.missing", "0123456789abcdee")


def test_noise_alone_points_to_the_speed(cable, start):
    cable.send(b"\xff\x00\xf8" * 50)
    line = start("--silence", "0.5").stderr.readline()
    assert "bytes but no events" in line
    assert "--baud" in line


def test_a_url_whose_server_sends_and_hangs_up_loses_nothing(frames):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"socket://127.0.0.1:{server.getsockname()[1]}"
        with attach(url, silence=PATIENT, on_notice=lambda _: None) as machine:
            for part in (frames[:7], frames[7:]):
                with server.accept()[0] as connection:
                    connection.sendall(b"".join(part))
            assert seqs(take(machine, 16)) == list(range(16))


def test_a_port_in_use_is_refused(cable):
    with attach(cable.path):
        result = underwatch("attach", cable.path)
    assert (result.returncode, "another program" in result.stderr) == (1, True)


def test_a_failure_to_write_reaches_the_caller(cable, frames):
    with attach(cable.path, log="/dev/full", silence=PATIENT) as machine:
        cable.send(frames[0])
        with pytest.raises(UnderwatchError, match="No space left"):
            take(machine, 1)


def test_a_recording_that_fails_pages_that_too(cable, frames, tmp_path):
    options = {"log": "/dev/full", "silence": PATIENT, "on_alert": f"cat > {tmp_path}/pages"}
    with attach(cable.path, **options) as machine:
        cable.send(frames[0])
        with pytest.raises(UnderwatchError):
            take(machine, 1)
    (page,) = pages_in(tmp_path / "pages")
    assert (page["kind"], "No space left" in page["detail"]) == ("recording.failed", True)


@pytest.mark.full
def test_a_link_that_is_silent_from_the_start_alerts_within_three_heartbeats(cable, log):
    with attach(cable.path, log=log, on_notice=lambda _: None) as machine:
        started = time.monotonic()
        (alert,) = take(machine, 1)
        assert 2 < time.monotonic() - started < 3
    assert (alert.kind, read(log)[0]) == ("heartbeat.missing", [alert])


def test_a_port_that_is_slow_to_refuse_does_not_delay_the_alert(cable, frames, monkeypatch):
    asked, answered = threading.Event(), threading.Event()

    def refuse(*_):
        asked.set()
        answered.wait(30)
        raise UnderwatchError("timed out")

    with attach(cable.path, silence=0.5, on_notice=lambda _: None) as machine:
        monkeypatch.setattr(recording, "open_port", refuse)
        cable.unplug()
        started = time.monotonic()
        (alert,) = take(machine, 1)
        assert asked.wait(5)
        answered.set()
    assert ("is gone" in alert.detail, time.monotonic() - started < 5) == (True, True)


def test_a_silence_after_a_rotation_and_a_restart_names_the_machine(cable, log, frames):
    record(log, [*frames, b"firmware\n"], size=1024)
    while link_bytes(log) != b"firmware\n":
        record(log, [b"firmware\n"], size=1024)
    with attach(cable.path, log=log, silence=0.1, on_notice=lambda _: None) as machine:
        (alert,) = take(machine, 1)
    assert (alert.machine, alert.boot) == ("lab-1", "0123456789abcdee")


def test_the_appliance_rotates_pages_and_verifies_across_a_kill(cable, log, start, tmp_path):
    heads, pages = tmp_path / "heads", tmp_path / "pages"
    wire, second_boot = Script().processes(200).wire(), Script(boot_id=7).wire()
    with Hook() as hook:
        options = ["--rotate=2K", "-q", f"--head-file={heads}", f"--webhook={hook.url}"]
        options += [f"--on-alert=cat >> {pages}"]
        first = start(*options)
        cable.send(wire)
        wait_until(lambda: link_bytes(log).endswith(wire[-20:]) and heads.exists())
        assert verify_log(files_of(log), head=heads)
        first.kill()
        first.wait()
        assert underwatch("verify", *files_of(log)).returncode == 3
        second = start(*options)
        cable.send(second_boot)
        wait_until(lambda: pages_in(pages))
        second.terminate()
        head = second.communicate()[1].split()[-1]
    assert link_bytes(*files_of(log)) == wire + second_boot
    assert [page["kind"] for page in pages_in(pages)] == ["reboot"]
    assert [page for page in hook.pages if "severity" in page] == pages_in(pages)
    last_line = heads.read_text().splitlines()[-1].split()
    assert (last_line[0], last_line[2], hook.pages[-1]["head"]) == (head, "close", head)
    result = underwatch("verify", *files_of(log), "--head", heads)
    assert (result.returncode, "sealed late" in result.stdout) == (0, True)
