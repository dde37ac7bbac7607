"""The guest may send anything in its agent's name."""

import io
import tarfile
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from underwatch import MachineError, MachineTimeoutError, Result, UnderwatchError, gpt
from underwatch.emulator import agent
from underwatch.emulator.agent_wire import Decoder, Kind, Message, encode
from underwatch.emulator.monitor import Monitor
from underwatch.emulator.observer import Observer
from underwatch.emulator.transfer import Transfer


def agent_that_answers(*replies):
    sent = []

    def send(data):
        sent.append(data)
        if len(sent) == 1:
            for reply in replies:
                client.receive(encode(reply) if isinstance(reply, Message) else reply)

    client = agent.Agent(send, Monitor())
    return client, sent


@given(st.lists(st.sampled_from(b"\xc0\xdb\xdc\xdda")).map(bytes), st.binary(), st.integers(1, 9))
def test_any_output_survives_framing_after_any_noise(payload, noise, step):
    message = Message(Kind.STDOUT, 0xC0DBDCDD, payload)
    data, decoder = noise + encode(message), Decoder()
    decoded = [got for at in range(0, len(data), step) for got in decoder.feed(data[at:][:step])]
    assert decoded[-1] == message


def test_endless_frames_and_lines_take_bounded_memory():
    decoder, observer = Decoder(), Observer(Monitor(), None, None)
    tracemalloc.start()
    for _ in range(500):
        assert not list(decoder.feed(b"O" * 65536))
        observer.on_console(b"x" * 65536)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20
    assert list(decoder.feed(b"\xc0")) == [None]


@pytest.mark.parametrize(
    "reply",
    [
        b"junk\xc0",
        Message(Kind.STATUS, 1, b""),
        Message(Kind.STDOUT, 1, bytes(5000)),
        Message(Kind.RUN, 1, b"true\0"),
        Message(Kind.READY),
    ],
)
def test_a_message_out_of_place_fails_the_command(reply):
    client, _ = agent_that_answers(reply)
    with pytest.raises(MachineError, match=r"garbled|restarted"):
        client.run(["true"], timeout=5)


def test_messages_for_other_or_finished_commands_are_ignored():
    client, _ = agent_that_answers(
        Message(Kind.STATUS, 2, b"\1"),
        Message(Kind.STDERR, 1, b"err"),
        Message(Kind.STATUS, 1, b"\7"),
        Message(Kind.STATUS, 1, b"\0"),
    )
    assert client.run(["true"]) == Result(7, b"", b"err")


def test_endless_output_kills_the_command(monkeypatch):
    monkeypatch.setattr("underwatch.commands.MAX_CAPTURE", 10_000)
    client, sent = agent_that_answers(*[Message(Kind.STDOUT, 1, bytes(4096))] * 5)
    with pytest.raises(UnderwatchError, match="exceeds"):
        client.run(["yes"])
    assert sent[-1] == encode(Message(Kind.KILL, 1))


def test_silence_ends_in_a_timeout():
    with pytest.raises(MachineTimeoutError):
        agent_that_answers()[0].run(["true"], timeout=0.05)


def test_a_kernel_panic_is_reported_without_its_control_characters():
    monitor = Monitor()
    Observer(monitor, None, None).on_console(b"[ 1.5] Kernel panic - not syncing: \x1b]0;x\x07\r\n")
    assert r"panicked: \x1b]0;x\x07" in str(monitor.failure)


def test_a_running_guest_cannot_speak_for_the_loader():
    monitor = Monitor()
    observer = Observer(monitor, None, None)
    observer.guest_is_up = True
    observer.on_console(b"underwatch: error: lies\r\nunderwatch: halted\r\n")
    assert monitor.failure is None


def archive(*members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, kind, link in members:
            info = tarfile.TarInfo(name)
            info.type, info.linkname, info.mode = kind, link, 0o6777
            info.size = 4 if kind == tarfile.REGTYPE else 0
            tar.addfile(info, io.BytesIO(b"evil"))
    return data.getvalue()


def collect(tmp_path, data, claimed_size=None):
    reply = f"41ed {claimed_size or len(data)}\n".encode()
    client, _ = agent_that_answers(Message(Kind.STDOUT, 1, reply), Message(Kind.STATUS, 1, b"\0"))
    (tmp_path / "disk").write_bytes(data)
    warnings = []
    with (tmp_path / "disk").open("rb") as disk:
        transfer = Transfer(client, disk, gpt.Extent(0, len(data)), "/dev/sda3")
        transfer.collect("/out", str(tmp_path / "target"), 5, warnings.append)
    return warnings


FILE, LINK, HARD_LINK = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE


@pytest.mark.parametrize(
    "members",
    [
        [("../outside/secret", FILE, "")],
        [("{outside}/secret", FILE, "")],
        [("a", LINK, "{outside}"), ("a/secret", FILE, "")],
        [("a", LINK, "../outside/secret"), ("a", FILE, "")],
        [("a", LINK, "."), ("a/a/b", LINK, "../outside")],
        [("a", HARD_LINK, "../outside/secret")],
        [("a", HARD_LINK, "users-link/secret")],
        [("users-link/secret", FILE, "")],
        [("users-link/new", tarfile.DIRTYPE, "")],
        [(".", LINK, "{outside}"), ("secret", FILE, "")],
    ],
)
def test_collecting_neither_writes_nor_links_outside_its_target(tmp_path, members):
    outside, target = tmp_path / "outside", tmp_path / "target"
    outside.mkdir()
    target.mkdir()
    (outside / "secret").write_text("safe")
    (target / "users-link").symlink_to(outside)
    members = [(n.format(outside=outside), k, to.format(outside=outside)) for n, k, to in members]
    with suppress(UnderwatchError):
        collect(tmp_path, archive(*members))
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("secret", "safe")]
    assert (outside / "secret").stat().st_nlink == 1
    made = [path for path in target.iterdir() if path.name != "users-link"]
    assert all(path.resolve().is_relative_to(target) for path in made)


def test_collecting_drops_devices_and_dangerous_modes(tmp_path):
    members = ("a", FILE, ""), ("b", LINK, "a"), ("c", HARD_LINK, "a"), ("d", tarfile.CHRTYPE, "")
    (warning,) = collect(tmp_path, archive(*members))
    assert warning.endswith("such as d")
    files = {path.name: path.read_text() for path in (tmp_path / "target").iterdir()}
    assert files == dict.fromkeys("abc", "evil")
    assert (tmp_path / "target/a").stat().st_mode & 0o7022 == 0


@pytest.mark.parametrize(
    ("data", "claimed_size"),
    [
        pytest.param(b"no archive" * 100, None, id="noise"),
        pytest.param(archive(("a", FILE, ""))[:514], None, id="cut"),
        pytest.param(archive(("a" * (2 << 20), FILE, "")), None, id="huge name"),
        pytest.param(archive(("a", FILE, "")), 1 << 40, id="beyond the partition"),
    ],
)
def test_a_bad_archive_gets_one_line(tmp_path, data, claimed_size):
    with pytest.raises(UnderwatchError, match=r"^cannot (collect|take) /out .*$"):
        collect(tmp_path, data, claimed_size)
