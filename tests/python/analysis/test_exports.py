"""Each export is read back by a library that had no part in writing it."""

import csv
import json
import re
from collections import Counter, defaultdict

import duckdb
import jsonschema
import pyarrow.dataset
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from tests.bench import big_log
from tests.python.analysis.logs import HOSTILE, SAMPLES, events_of, hostile_boot, ignore
from tests.python.log.encoder import CLOCK, SECOND, Script, busy_boot, underwatch
from tests.python.log.test_events_command import assert_one_line
from underwatch import UnderwatchError, export_log
from underwatch.export import FORMATS
from underwatch.log import raw_bytes


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Those of real runs, one with hostile text, and one with file traces."""
    folder = tmp_path_factory.mktemp("logs")
    (folder / "hostile").write_bytes(hostile_boot())
    big_log.write(folder / "busy", 200)
    return [folder / "hostile", *SAMPLES[1:], folder / "busy", SAMPLES[0]]


def exported(logs, target, format, **options):
    count = export_log(logs, target, format, on_notice=ignore, **options)
    events = events_of(logs, **options)
    assert count == len(events)
    return events


def test_duckdb_reads_the_parquet_file(logs, tmp_path):
    events = exported(logs, target := tmp_path / "all.parquet", None)
    found = duckdb.sql(f"select machine, type, seq, argv from '{target}' order by position")
    assert found.fetchall() == [(e.machine, e.type, e.seq, e.get("argv")) for e in events]


def test_a_fleets_folder_is_read_as_it_is(tmp_path):
    fleet, expected = f"{tmp_path}/fleet/", Counter()
    for number, machine in enumerate(["lab-1", "../a/b=c", ""]):
        script = Script(boot_id=number + 1, machine=machine, clock=CLOCK - 1).processes(1)
        (log := tmp_path / "log").write_bytes(script.add("heartbeat", 0, at=2 * SECOND).wire())
        expected.update((e.machine or None, e.wall[:10]) for e in exported(log, fleet, "parquet"))
    sql = f"select machine, date::text from '{fleet}**/*.parquet'"
    assert Counter(duckdb.sql(sql).fetchall()) == expected
    rows = pyarrow.dataset.dataset(fleet, partitioning="hive").to_table().to_pylist()
    assert Counter((row["machine"], row["date"]) for row in rows) == expected
    assert len(expected) == 6
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fleet", "log"]


def test_a_log_that_has_grown_replaces_its_files_only_by_force(log, tmp_path):
    frames, fleet = busy_boot().frames(), f"{tmp_path}/fleet/"
    log.write_bytes(b"".join(frames[:6]))
    export_log(log, fleet, "parquet")
    log.write_bytes(b"".join(frames))
    with pytest.raises(UnderwatchError, match="--force"):
        export_log(log, fleet, "parquet")
    count = f"select count(*) from '{fleet}**/*.parquet'"
    assert duckdb.sql(count).fetchall() == [(6,)]
    export_log(log, fleet, "parquet", force=True)
    assert duckdb.sql(count).fetchall() == [(16,)]


def test_csv_has_every_field_and_no_formula(logs, tmp_path):
    events = exported(logs, target := tmp_path / "all.csv", None)
    with target.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, strict=True)
    for event, row in zip(events, rows, strict=True):
        cells = dict(zip(header, row, strict=True))
        for name, value in event.items():
            if isinstance(value, str):
                assert raw_bytes(cells.pop(name).removeprefix("'")) == raw_bytes(value)
            else:
                assert json.loads(cells.pop(name)) == value
        assert not any(cells.values())
        assert all(map(str.isprintable, row))
        assert not any(re.search(r"(^|;)\s*[=+@-](?!\d+$)", cell) for cell in row)
    found = duckdb.sql(f"select type from read_csv('{target}', all_varchar = true)").fetchall()
    assert found == [(event.type,) for event in events]


def test_ocsf_follows_its_schema(logs, tmp_path):
    events = exported(logs, target := tmp_path / "all.jsonl", "ocsf")
    records = list(map(json.loads, target.read_text(encoding="ascii").splitlines()))
    schemas = OcsfJsonSchemaEmbedded(get_ocsf_schema(records[0]["metadata"]["version"]))
    validators, seen = {}, Counter()
    for event, record in zip(events, records, strict=True):
        assert record["unmapped"] | {"wall": event.wall, "type": event.type} == event
        name = schemas.lookup_class_name_from_uid(record["class_uid"])
        assert (name == "detection_finding") == ("severity" in event)
        if name not in validators:
            schema = schemas.get_class_schema(name, record["metadata"]["profiles"])
            validators[name] = jsonschema.Draft202012Validator(schema)
        seen[name, event.type] += 1
        if seen[name, event.type] <= len(HOSTILE):
            validators[name].validate(record)
    assert len(validators) == 5


@pytest.mark.parametrize(("sample", "launch"), [(0, "process.start"), (1, "process.exec")])
def test_ocsf_has_one_launch_for_each_process(tmp_path, sample, launch):
    since = next((e.time for e in events_of(SAMPLES[sample], types="services")), None)
    events = exported(SAMPLES[sample], target := tmp_path / "all.ocsf", None, since=since)
    records = list(map(json.loads, target.read_text().splitlines()))
    launches = [record for record in records if record["type_uid"] == 100701]
    assert [r["unmapped"]["seq"] for r in launches] == [e.seq for e in events if e.type == launch]
    assert launches
    assert len({record["metadata"]["uid"] for record in records}) == len(records)


def test_perfetto_has_each_event_once_and_its_slices_pair_up(logs, tmp_path):
    events = exported(logs, target := tmp_path / "all.pftrace", None)
    trace = Trace.FromString(target.read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    tracks = {p.track_descriptor.uuid: p.track_descriptor for p in trace.packet}
    packets = [packet for packet in trace.packet if packet.HasField("track_event")]
    types = Counter(name for packet in packets for name in packet.track_event.categories)
    assert types == Counter(event.type for event in events)

    begun, lengths = {}, defaultdict(list)
    for packet in sorted(packets, key=lambda packet: packet.timestamp):
        event, track = packet.track_event, tracks[packet.track_event.track_uuid]
        assert event.name.isprintable()
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            assert begun.setdefault(track.uuid, packet.timestamp) == packet.timestamp
        elif event.type == TrackEvent.TYPE_SLICE_END:
            lengths[track.name].append((packet.timestamp - begun.pop(track.uuid)) / SECOND)
    requests = [event.duration for event in events if event.type == "disk.io"]
    assert sorted(lengths["disk"]) == pytest.approx(sorted(requests))
    taken, undone = (e.time for e in events if e.type in ("checkpoint", "rollback"))
    assert lengths["rolled back"] == pytest.approx([undone - taken])


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_overwrites_nothing_and_leaves_nothing_half_done(log, tmp_path, format):
    log.write_bytes(data := busy_boot().wire())
    (target := tmp_path / "out").write_text("mine")
    (noise := tmp_path / "noise").write_text("no log")
    for logs, place, force, words in [
        (log, target, False, "--force"),
        (log, log, True, "is being read"),
        ([log, noise], target, True, "not an Underwatch log"),
        (log, tmp_path / "absent/out", False, "check its folder"),
    ]:
        with pytest.raises(UnderwatchError, match=words):
            export_log(logs, place, format, force=force)
    assert (target.read_text(), log.read_bytes()) == ("mine", data)
    assert sorted(tmp_path.iterdir()) == sorted([log, target, noise])
    assert export_log(log, target, format, force=True, types="heartbeat") == 3


def test_the_command_writes_to_a_pipe_and_asks_for_a_format(log):
    log.write_bytes(busy_boot().wire())
    result = underwatch("export", log, "--format", "csv", "-o", "-", "--until", "0.0025")
    assert (len(result.stdout.splitlines()), result.stderr) == (3, "")
    assert_one_line(underwatch("export", log, "-o", log.with_name("out.txt")), "perfetto")
