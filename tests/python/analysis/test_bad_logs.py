"""Whatever the log, each command gives its result or one line."""

import gzip
import random

import pytest

from tests.python.analysis.logs import SAMPLES
from tests.python.log.encoder import BOOT_ID, CLOCK, busy_boot, framed, varint
from underwatch import UnderwatchError, export_log, make_bundle, query, write_report
from underwatch.export import FORMATS

COMMANDS = {
    "query": lambda log, _, **options: query(log, "select count(*) from events", **options),
    "report": write_report,
    "bundle": make_bundle,
    **{
        format: lambda log, out, format=format, **options: export_log(log, out, format, **options)
        for format in FORMATS
    },
}


def newer():
    """Its heartbeat has one field more, and an event of an unknown type follows."""
    identity = b"".join(map(varint, (99, BOOT_ID, CLOCK, 0, 0)))
    return framed(b"\x03\x01\x00\x00\x01\x04" + identity + b"\x05\x01\x07") + framed(
        b"\x00\x01\x00\x01\x02\x63abc"
    )


def bare():
    """Each type of event, from a writer that sent none of its fields."""
    frames = (framed(b"\x00\x01\x00" + bytes([seq, seq, seq])) for seq in range(1, 30))
    return newer() + b"".join(frames)


def damaged():
    data = bytearray(SAMPLES[2].read_bytes())
    for at in random.Random(1).sample(range(len(data)), 200):
        data[at] ^= 0x55
    return data[:-3]


READABLE = {
    "empty": (bytes, "empty"),
    "damaged": (damaged, "skipped"),
    "newer": (newer, "upgrade"),
    "bare": (bare, "upgrade"),
    "compressed and cut": (lambda: gzip.compress(SAMPLES[2].read_bytes())[:-3000], "cut short"),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("kind", READABLE)
def test_what_can_be_read_gives_a_result_and_a_warning(log, tmp_path, command, kind):
    content, words = READABLE[kind]
    log.write_bytes(content())
    notices = []
    rows = COMMANDS[command](log, out := tmp_path / "out", on_notice=notices.append)
    assert len(rows) == 1 if command == "query" else out.exists()
    assert any(words in notice.text and str(log) in notice.text for notice in notices), notices


@pytest.mark.parametrize("command", COMMANDS)
def test_what_is_no_log_gives_one_error_and_no_file(log, tmp_path, command):
    log.write_bytes(gzip.compress(b"no log"))
    with pytest.raises(UnderwatchError, match="uwlog is not an Underwatch log"):
        COMMANDS[command](log, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [log]


def test_a_compressed_log_has_the_same_tables(log):
    log.write_bytes(wire := busy_boot().wire())
    plain = query(log, "from events order by position")
    log.write_bytes(gzip.compress(wire))
    assert query(log, "from events order by position") == plain
    assert len(plain) == 16
