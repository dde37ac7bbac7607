"""The tables hold exactly what `read_log` gives, whether C or Python decoded it."""

import json
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.bench import big_log
from tests.python.analysis.logs import SAMPLES, hostile_boot
from tests.python.log.encoder import Script, busy_boot
from underwatch import read_log
from underwatch.log.notes import EVENT, Note
from underwatch.log.selection import Selection
from underwatch.log.wire import END, seal, unseal
from underwatch.tables import chunks, native, rows
from underwatch.tables.columns import own_columns


def as_event(row):
    """Undoes what docs/queries.md says of the columns."""
    event = {name: value for name, value in row.items() if value is not None}
    for column in own_columns().get(row["type"], []):
        if column.name in event:
            value = event.pop(column.name)
            event[column.field] = json.loads(value) if column.is_json else value
    del event["position"]
    return event | json.loads(event.pop("fields", None) or "{}")


def comparable(event):
    wall = event["wall"]
    event = {**event, "wall": datetime.fromisoformat(wall) if isinstance(wall, str) else wall}
    return {
        name: value % 2**64
        if type(value) is int
        else pytest.approx(value, rel=1e-15)
        if type(value) is float
        else value
        for name, value in event.items()
    }


def assert_same(*paths, **selection):
    told, expected_told = [], []
    expected = list(read_log(paths, on_notice=expected_told.append, **selection))
    chosen = Selection(*(selection.get(name) for name in ("types", "since", "until")))
    tables = list(chunks.read_chunks(list(paths), chosen, told.append))
    for table in tables:
        table.validate(full=True)
    found = [row for table in tables for row in table.to_pylist()]
    found.sort(key=lambda row: row["position"])
    assert [comparable(as_event(row)) for row in found] == list(map(comparable, expected))
    assert told == expected_told
    return found


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    big_log.write(path := tmp_path_factory.mktemp("busy") / "busy.uwlog", 3000)
    return path


def test_the_samples_of_every_version_are_whole():
    found = assert_same(*SAMPLES)
    assert [row["position"] for row in found] == list(range(len(found)))


def test_guest_text_is_unchanged(log):
    log.write_bytes(hostile_boot())
    assert_same(log)


def test_python_decodes_hardly_any_event_of_an_ordinary_log(busy, monkeypatch):
    decoded = []

    def table_of(event_type, events):
        decoded.extend(event.seq for event in events)
        return rows.table_of(event_type, events)

    monkeypatch.setattr(chunks, "table_of", table_of)
    assert len(assert_same(busy)) == 3000
    assert len(decoded) <= 2  # The first, and one that the end of a block cuts.


def test_a_host_without_the_library_gets_the_same(busy, monkeypatch):
    monkeypatch.setattr(native, "scan_frames", lambda: None)
    assert len(assert_same(busy, SAMPLES[4])) > 3000


@pytest.mark.parametrize(
    ("module", "limits"),
    [
        (chunks, {"BLOCK_SIZE": 1021, "MAX_EVENTS": 700}),
        (native, {"MAX_ROWS": 100}),
        (native, {"MAX_BYTES": 8 * 16384 + 500, "MAX_STRINGS": 16384 + 50}),
    ],
)
def test_no_event_is_lost_where_a_block_or_the_room_ends(busy, monkeypatch, module, limits):
    for name, value in limits.items():
        monkeypatch.setattr(module, name, value)
    assert len(assert_same(busy)) == 3000


@pytest.mark.parametrize(
    "selection",
    [{"types": "process"}, {"since": 1, "until": 1.5}, {"since": "2026-01-01T00:00:02Z"}],
)
def test_events_are_chosen_as_read_log_chooses(busy, selection):
    assert 0 < len(assert_same(busy, **selection)) < 3000


def test_dropped_events_are_accounted_for_as_ever(log):
    script = Script(ring=1024).processes(60).add("drain").processes(2).add("heartbeat", 1)
    log.write_bytes(script.wire() + busy_boot(boot_id=7, machine=b"\xff").wire())
    assert "lost" in {row["type"] for row in assert_same(log)}


def test_what_a_later_recorder_adds_is_kept_in_fields(log):
    later = [{"type": "novel", "size": [1]}, {"type": "hidden.detected", "count": "many"}]
    log.write_bytes(busy_boot().wire() + b"".join(Note(EVENT, each).encode() for each in later))
    assert [row["fields"] for row in assert_same(log)[-2:]] == ['{"size":[1]}', '{"count":"many"}']


EDITS = st.lists(
    st.tuples(
        st.integers(1, 150),
        st.integers(0, 90),
        st.integers(0, 3) | st.just(200),
        st.binary(max_size=3) | st.sampled_from([b"\xff" * 9, b"\\x", b'"', b",", b":", b"|"]),
        st.booleans(),
    ),
    min_size=1,
    max_size=25,
)


@settings(max_examples=60)
@given(EDITS)
def test_both_decoders_agree_on_damaged_and_on_malformed_frames(busy, log, edits):
    frames = [frame + END for frame in busy.read_bytes().split(END)[:151]]
    for index, at, size, data, is_resealed in edits:
        body = unseal(frames[index][:-1]) if is_resealed else None
        old = body or frames[index]
        at %= len(old) or 1
        new = old[:at] + data + old[at + size :]
        frames[index] = seal(new) if body else new
    log.write_bytes(b"".join(frames))
    assert_same(log)
