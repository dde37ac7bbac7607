"""`underwatch query`, and the tables behind it."""

import csv
import io
import json
import os
import signal
import subprocess
import time
from collections import Counter

import pytest

from tests.python.analysis.logs import HOSTILE, SAMPLES, events_of, hostile_boot, ignore
from tests.python.log.encoder import UNDERWATCH, busy_boot, underwatch
from tests.python.log.test_events_command import assert_one_line
from underwatch import UnderwatchError, open_tables, query
from underwatch.log import raw_bytes
from underwatch.log.schema import HOST_TYPES, schema


def test_each_type_has_a_table_with_its_events():
    counts = Counter(event.type for event in events_of(SAMPLES))
    types = [*(each.name for each in schema().types.values()), *HOST_TYPES]
    with open_tables(SAMPLES, on_notice=ignore) as database:
        listed = {name for (name,) in database.sql("show tables").fetchall()}
        assert listed == {"events", *(name.replace(".", "_") for name in types)}
        for name in types:
            found = database.sql(f"select count(*) from {name.replace('.', '_')}").fetchall()
            assert found == [(counts[name],)], name


def test_several_logs_are_one_set_with_a_machine_column():
    counts = Counter(event.machine for event in events_of(SAMPLES, types="process.start"))
    sql = 'select machine, count(*) as n from "process.start" group by machine'
    assert {row["machine"]: row["n"] for row in query(SAMPLES, sql, on_notice=ignore)} == counts
    assert len(counts) > 1


def test_what_probes_fetched_has_columns():
    hits = events_of(SAMPLES[4], types="probe.hit")
    found = query(SAMPLES[4], "select pid, retval, host from probe_hit order by position")
    assert found == [{name: hit.get(name) for name in ("pid", "retval", "host")} for hit in hits]
    assert found[0]["retval"] == -17
    assert query(SAMPLES[0], "from probe_hit join alert using (seq)", on_notice=ignore) == []


def test_guest_text_stays_text_in_sql_in_json_and_in_the_terminal(log):
    log.write_bytes(hostile_boot())
    sql = "select text from mark order by seq"
    assert [raw_bytes(row["text"]) for row in query(log, sql)] == HOSTILE
    same = "select count(*) as n from mark where text = ?"
    assert query(log, same, [HOSTILE[6].decode()]) == [{"n": 1}]
    lines = underwatch("query", log, sql, "--json").stdout.split("\n")[:-1]
    assert [raw_bytes(json.loads(line)["text"]) for line in lines] == HOSTILE
    table = underwatch("query", log, "select seq, exe, argv from process_exec").stdout.split("\n")
    assert len(table) == 2 + len(HOSTILE) + 1
    assert all(line.isprintable() for line in lines + table)


def test_guest_text_in_an_error_cannot_steer_the_terminal(log):
    log.write_bytes(hostile_boot())
    result = underwatch("query", log, "select text::int from mark where text like '%title%'")
    assert result.returncode == 1
    assert "title" in result.stderr
    assert result.stderr.removesuffix("\n").isprintable()


def test_a_table_is_aligned_and_csv_has_the_same_cells(log):
    log.write_bytes(busy_boot().wire())
    sql = "select type, count(*) n, min(wall) as first from events group by 1 order by 2 limit 2"
    assert underwatch("query", log, sql).stdout == (
        "type       n  first\n"
        "---------  -  ---------------------------\n"
        "boot       1  2026-01-01T00:00:00.001000Z\n"
        "heartbeat  3  2026-01-01T00:00:00.006000Z\n"
    )
    rows = list(csv.reader(io.StringIO(underwatch("query", log, sql, "--csv").stdout)))
    assert rows[:2] == [["type", "n", "first"], ["boot", "1", "2026-01-01T00:00:00.001000Z"]]


def test_every_kind_of_value_is_valid_json(log):
    log.write_bytes(busy_boot().wire())
    sql = """select 1.5 as a, 1 / 0 as a, 'x'::blob as b, date '2026-01-02' as d, {'k': [1]} as s,
             timestamptz '2026-01-02 03:00+01' as t"""
    assert json.loads(underwatch("query", log, sql, "--json").stdout) == {
        "a": 1.5,
        "a_": "inf",
        "b": "78",
        "d": "2026-01-02",
        "s": {"k": [1]},
        "t": "2026-01-02T02:00:00.000000Z",
    }


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("selec 1", "syntax"),
        ("from marks", "mark"),
        ("select x from mark", '"x"'),
        (" ", "empty"),
        ("select '\udcff'", "UTF-8"),
    ],
)
def test_a_mistake_in_the_query_is_explained(log, sql, words):
    log.write_bytes(busy_boot().wire())
    with pytest.raises(UnderwatchError, match=words):
        query(log, sql)


def test_a_query_that_was_left_out_gets_one_line(log):
    log.write_bytes(busy_boot().wire())
    assert_one_line(underwatch("query", log), "SQL")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_long_query_and_leaves_no_files(log, tmp_path, number):
    log.write_bytes(busy_boot().wire())
    (scratch := tmp_path / "scratch").mkdir()
    sql = "copy (select 1) to 'begun'; select sum(hash(range)) from range(1000000000000)"
    options = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(scratch)}, "text": True}
    command = ["env", "--default-signal", UNDERWATCH, "query", log, sql]
    with subprocess.Popen(command, stderr=subprocess.PIPE, **options) as process:
        try:
            while not (tmp_path / "begun").exists() and process.poll() is None:
                time.sleep(0.2)
            process.send_signal(number)
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode > 128, list(scratch.iterdir())) == (True, [])
    assert said.count("\n") <= 1
