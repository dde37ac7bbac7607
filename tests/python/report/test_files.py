"""Logs of every state give a report or one line, and no file is lost or left half written."""

import gzip
from pathlib import Path

import pytest

from tests.python.log.encoder import underwatch
from tests.python.report.logs import Boot
from underwatch import read_log

pytestmark = pytest.mark.xdist_group("report")

SAMPLES = sorted((Path(__file__).parents[1] / "log/samples").glob("*.uwlog"))


def test_an_empty_log_is_not_called_clean(read, tmp_path):
    (log := tmp_path / "empty.uwlog").touch()
    reader = read(log)
    assert reader.text(".verdict").startswith("The log holds no events.")
    assert reader.texts(".notice") == ["empty.uwlog: the file is empty: nothing was recorded"]
    assert str(tmp_path) not in reader.page.content()
    assert reader.page.locator("section:visible").count() == 1


def test_a_damaged_compressed_and_newer_log_gives_what_it_has(read, tmp_path):
    boot = Boot(version=99).add("mark", text="before").add("mark", text="broken")
    boot.add("mark", text="after").add("heartbeat")
    log = tmp_path / "log.gz"
    log.write_bytes(gzip.compress(boot.data.replace(b"broken", b"BROKEN")))
    reader = read(log)
    assert reader.text(".verdict") == "Nothing was found. The log is damaged or incomplete."
    assert "left the hypervisor and did not arrive intact" in reader.text("#findings")
    assert "the log has format version 99" in reader.text("#findings")
    assert reader.texts(".moment > :last-child")[1:] == ["before", "after"]


@pytest.mark.full
def test_the_logs_of_every_release_make_one_set(read):
    events = list(read_log(SAMPLES, on_notice=lambda notice: None))
    reader = read(*SAMPLES)
    assert f"{len(events):,} events" in reader.text("header")
    boots = list(dict.fromkeys(event.boot[:8] for event in events))
    assert reader.texts("#boots button") == boots
    for boot in boots:
        reader.page.locator("#boots button", has_text=boot).click()
        assert f"boot {boot}" in reader.text("#timeline .heading")


def test_the_command_overwrites_only_when_forced_and_fails_in_one_line(tmp_path):
    log, target = Boot().save(tmp_path / "log"), tmp_path / "report.html"
    (other := tmp_path / "other").write_text("no log")
    target.write_text("precious")
    for arguments, cause in (
        ([log], "--force"),
        ([other, "--force"], "is not an Underwatch log"),
        ([log, "--force", "--since", "noon"], "is no time"),
    ):
        result = underwatch("report", *arguments, "-o", target)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert cause in result.stderr
        assert target.read_text() == "precious"
    result = underwatch("report", log, "-o", target, "--force")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert target.read_text().startswith("<!doctype html>")
    assert set(tmp_path.iterdir()) == {log, other, target}
