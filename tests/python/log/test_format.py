"""The encoder and the reader against each other, and against the documented format."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.python.log.encoder import BOOT_ID, CLOCK, ROOT, SECOND, Script, framed, read, varint
from underwatch.log import raw_bytes

TAG = (0x0123 ^ 0x4567 ^ 0x89AB ^ 0xCDEE).to_bytes(2, "little")
SAMPLES = Path(__file__).with_name("samples")
DAY = 86400 * SECOND
numbers = st.integers(0, 2**64 - 1)


def vital(seq, type_id, fields, version=8):
    header = varint(3) + TAG + varint(seq) + varint(2000) + varint(type_id)
    identity = varint(version) + varint(BOOT_ID) + varint(CLOCK) + varint(0) + b"\x05lab-1"
    return framed(header + identity + fields)


@given(st.integers(0, 2**32 - 1), st.integers(SECOND, 2**64 - 1), numbers, numbers, numbers)
def test_a_process_frame_is_as_documented_with_zlibs_crc(cpu, time, space, root, cpu_time):
    script = Script().add("process.exit", space, root, cpu_time, 10, at=time, cpu=cpu)
    values = [1, time // 1000, space, root >> 12, cpu_time // 1000, 10]
    assert script.frames()[1] == framed(varint(cpu << 2 | 2) + TAG + b"".join(map(varint, values)))


def test_a_vital_frame_repeats_the_identity_of_its_boot():
    assert Script(orders=True).add("heartbeat", 300).frames()[1] == vital(1, 4, varint(300) + b"\1")


def test_every_field_arrives_in_its_json_form(log):
    script = Script()
    script.add("process.start", 7, 0x1_2345_6000, cpu=3)
    script.add("process.exit", 7, 0x1_2345_6000, 1_234_567_000, 9)
    script.add("stats", {"cpuid": 5, "hlt": 2**40}, 1, 2, 3)
    script.add("mark", "größe", 2**63, 4)
    script.add("alert", "memory", "a write", 0xFFFF_8000_0000_0001).add("alert", "sleep", "", 0)
    script.add("shutdown", "reset")
    (boot, *events), notices = read(log, script.wire())
    assert notices == []
    assert boot == {
        "machine": "lab-1",
        "boot": "0123456789abcdee",
        "seq": 0,
        "time": 0.001,
        "cpu": 0,
        "wall": "2026-01-01T00:00:00.001000Z",
        "type": "boot",
        "version": "0.1.0",
        "image_hash": "0102",
        "settings_hash": "feff",
        "cpus": 2,
        "tsc_hz": 200_000_000,
        "services": ["processes", "disk"],
        "reserved_base": "0x7e000000",
        "reserved": 8 << 20,
        "pool": 4 << 20,
        "baud": 115200,
        "lossless": True,
        "clock": CLOCK,
        "build_id": "b1d0",
        "orders": False,
    }
    assert events[0].cpu == 3
    assert [dict(list(event.items())[7:]) for event in events] == [
        {"space": 7, "root": "0x123456000"},
        {"space": 7, "root": "0x123456000", "cpu_time": 1.234567, "switches": 9},
        {"exits": {"cpuid": 5, "hlt": 2**40}, "pool_used": 1, "pool_size": 2, "link_bytes": 3},
        {"text": "größe", "tsc": 2**63, "exits": 4},
        {
            "kind": "memory",
            "detail": "a write",
            "address": "0xffff800000000001",
            "severity": "high",
        },
        {"kind": "sleep", "detail": "", "severity": "high"},
        {"cause": "reset"},
    ]


def test_the_events_of_orders_arrive_in_their_json_form(log):
    script = Script().add("pause", "breakpoint", 1).add("resume", "lease", 5 * SECOND)
    script.add("memory.write", 0x1234, 8).add("services", "processes,probes")
    script.add("process.exec", 7, 81, 1, 1000, "/bin/ls", b"ls\0-l\0", "ls", 6, False, False, True)
    (_, *events), notices = read(log, script.wire())
    assert notices == []
    assert [dict(list(event.items())[7:]) for event in events] == [
        {"cause": "breakpoint", "by_cpu": 1},
        {"cause": "lease", "duration": 5},
        {"address": "0x1234", "size": 8},
        {"services": ["processes", "probes"]},
        {
            "space": 7,
            "pid": 81,
            "ppid": 1,
            "uid": 1000,
            "exe": "/bin/ls",
            "argv": ["ls", "-l"],
            "name": "ls",
            "previous_space": 6,
            "truncated": False,
            "incomplete": True,
        },
    ]


@given(st.lists(st.binary(max_size=9).map(lambda b: b.replace(b"\0", b""))), st.text("cut"))
def test_any_arguments_can_be_recovered_and_the_last_may_be_cut(log, whole, cut):
    argv = b"".join(argument + b"\0" for argument in whole) + cut.encode()
    script = Script().add("process.exec", 1, 1, 0, 0, "", argv, "", 0, bool(cut), False, False)
    events, _ = read(log, script.wire())
    assert list(map(raw_bytes, events[1].argv)) == whole + [cut.encode()] * bool(cut)


awkward = st.sampled_from(
    [b"\\", b"x", b"\\xff", b"5c", b"\xff", b"\xc0", b"\xc1", b"\xe0", b"\n*"]
)


@given(st.binary(max_size=400) | st.lists(awkward).map(b"".join))
def test_any_bytes_in_a_mark_can_be_recovered_up_to_the_bound(log, text):
    events, notices = read(log, Script().add("mark", text, 0, 0).wire())
    assert (raw_bytes(events[1].text), notices) == (text[:256], [])


def test_ordinary_backslashes_are_left_alone(log):
    events, _ = read(log, Script().add("mark", b"C:\\Windows\\x \xff", 0, 0).wire())
    assert events[1].text == r"C:\Windows\x \xff"


def test_a_hundred_forks_and_execs_a_second_fit_115200_baud_after_a_week(log):
    script = Script(ring=16384).add("drain")
    for index in range(1000):
        now, space, root = 7 * DAY + index * SECOND // 200, 10**8 + index, (2**20 + index) << 12
        script.add("process.start", space, root, at=now, cpu=index % 16)
        script.add("process.exit", space, root, 2_000_000, 4, at=now, cpu=index % 16)
        if index % 200 == 0:
            script.add("heartbeat", 10**10, at=now)
        script.add("take", 11520 // 200, at=now)
    wire = script.wire()
    events, _ = read(log, wire, types="process")
    assert len(events) == 2000
    # After such a week the sequence numbers would take 4 bytes each, and here they take 2.
    assert (len(wire) + 2 * 2000) / 5 < 11520


@given(st.lists(st.sampled_from(["mark", "process", "heartbeat", "take"]), min_size=1))
def test_lost_counts_equal_what_is_absent_and_are_no_damage(log, steps):
    script, processes, total = Script(ring=2048), 0, 1
    for step in steps * 3:
        if step == "take":
            script.add("take", 333)
        elif step == "process":
            script.processes(40)
            processes, total = processes + 80, total + 80
        else:
            script.add(*(("mark", "m" * 200, 0, 0) if step == "mark" else ("heartbeat", 0)))
            total += 1
    events, notices = read(log, script.wire())
    lost = [event for event in events if event.type == "lost"]
    count = sum(event.count for event in lost)
    arrived = sum(event.type.startswith("process") for event in events)
    assert notices == []
    assert len(events) - len(lost) + count == total
    assert len(events) + count == events[-1].seq + 1
    assert arrived + sum(event.process_events for event in lost) == processes
    assert all(("severity" in event) == (event.process_events > 0) for event in lost)


def test_a_newer_log_gives_what_is_known_and_says_so_once(log):
    newer = [vital(1, 4, varint(5) + b"more", 99), vital(2, 999, b"?", 99), vital(3, 999, b"?", 99)]
    events, notices = read(log, b"".join([Script().wire(), *newer, vital(4, 4, varint(6), 99)]))
    assert [event.get("exits") for event in events] == [None, 5, 6]
    assert len(notices) == 2
    assert "format version 99" in notices[0]
    assert "unknown type 999" in notices[1]


def test_fields_that_an_older_writer_lacked_are_left_out(log):
    events, notices = read(log, vital(0, 7, b"\x02hi"))
    assert (events[0].text, "tsc" in events[0], notices) == ("hi", False, [])


@given(st.integers(1, 15), st.binary(max_size=40))
def test_nonsense_under_a_right_checksum_costs_no_other_event(log, type_id, fields):
    events, _ = read(log, vital(0, type_id, fields) + vital(1, 4, varint(77)))
    assert events[-1].exits == 77


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5, 6, 7, 8])
def test_the_frozen_sample_of_each_version_reads_as_it_always_did(version):
    expected = (SAMPLES / f"version-{version}.jsonl").read_text().splitlines()
    assert read(SAMPLES / f"version-{version}.uwlog") == (list(map(json.loads, expected)), [])


def generate(schema, target):
    command = [sys.executable, ROOT / "eventlog/generate.py", schema, target]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_manual_has_the_schemas_events(tmp_path):
    page = ROOT / "docs/log-format.md"
    copy = Path(shutil.copy(page, tmp_path))
    assert generate(ROOT / "eventlog/schema.toml", copy).returncode == 0
    assert "`process.exit`" in copy.read_text()
    assert page.read_text() == copy.read_text(), "run `make event-table`"


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("id = 1", "id 1 belongs to process.start"),
        ('id = 999\nfields = [{ name = "a", kind = "text" }]', "have a `max`"),
        ('id = 999\nfields = [{ name = "a", kind = "float" }]', "must be one of"),
        ('id = 999\nfields = [{ name = "seq", kind = "number" }]', "the reader sets `seq`"),
    ],
)
def test_the_generator_names_a_mistake_in_the_schema(tmp_path, entry, complaint):
    schema = tmp_path / "schema.toml"
    addition = f'[events.new]\npriority = "bulk"\ndoc = ""\n{entry}\n'
    schema.write_text((ROOT / "eventlog/schema.toml").read_text() + addition)
    result = generate(schema, tmp_path / "events.hpp")
    assert result.returncode == 1
    assert complaint in result.stderr
