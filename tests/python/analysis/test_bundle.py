"""Bundles, of a run whose machine is played by the test. `sha256sum` is the second opinion."""

import hashlib
import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.python.analysis.logs import HOSTILE, SAMPLES, ignore
from tests.python.log.encoder import busy_boot, underwatch
from underwatch import MachineTimeoutError, Result, make_bundle, verify_bundle
from underwatch.emulator import run_record
from underwatch.emulator.options import Options, Plan
from underwatch.log import Recorder

SAMPLE = Path(__file__).parent / "samples/bundle-1.tar.xz"
OUTPUT = b"\n".join(HOSTILE) * 300
LONG_WORD = "\u00e9" * 30_000
GUEST_FILES = ["/etc/a", "/etc/A", "/../../x/-rf\n\x1b\udcff"]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def record_a_run(folder):
    (disk := folder / "disk").write_bytes(bytes(512))
    log, secret = folder / "run.uwlog", "http://127.0.0.1:9/secret"
    record = run_record.RunRecord(Plan(Options(log=log, boot_disk=disk, cpus=2, webhook=secret)))
    record.survey(ignore)

    def print_and_fail(stdout, stderr):
        stdout(OUTPUT)
        stderr(b"oops")
        return Result(7, b"", b"")

    def time_out(_stdout, _stderr):
        raise MachineTimeoutError("too slow")

    with Recorder(log) as recorder:
        recorder.feed(busy_boot().wire())
        record.begin(recorder)
        result = record.command(["echo", LONG_WORD], None, None, print_and_fail)
        assert result == Result(7, OUTPUT, b"oops")
        with pytest.raises(MachineTimeoutError):
            record.command(["sleep"], None, None, time_out)
        for number, name in enumerate(GUEST_FILES):
            (path := folder / f"found-{number}").write_text(str(number))
            record.collected({name: path})
        record.end(recorder, None)
    return log, recorder.head


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    log, head = record_a_run(folder := tmp_path_factory.mktemp("run"))
    digest = make_bundle(log, bundle := folder / "run.zip", on_notice=pytest.fail)
    return log, head, bundle, digest


@pytest.mark.parametrize("name", ["run.zip", "run.tar.gz"])
def test_a_bundle_holds_the_run_even_after_its_folder_has_moved(tmp_path, name):
    (folder := tmp_path / "old").mkdir()
    record_a_run(folder)
    log = folder.rename(tmp_path / "new") / "run.uwlog"
    digest = make_bundle(log, bundle := tmp_path / name, on_notice=pytest.fail)
    assert verify_bundle(bundle, digest=digest)
    shutil.unpack_archive(bundle, inside := tmp_path / "inside")
    subprocess.run(["sha256sum", "--strict", "--quiet", "-c", "SHA256SUMS"], cwd=inside, check=True)
    assert sha256((inside / "SHA256SUMS").read_bytes()) == digest
    assert (inside / "logs/run.uwlog").read_bytes() == log.read_bytes()
    assert b"secret" not in log.read_bytes()
    assert "lab-1" in (inside / "report.html").read_text()

    run = json.loads((inside / "run.json").read_text())
    assert (run["options"]["cpus"], run["inputs"][0]["sha256"]) == (2, sha256(bytes(512)))
    assert [(each["argv"], each["status"], each.get("error")) for each in run["commands"]] == [
        (["echo", LONG_WORD], 7, None),
        (["sleep"], None, "too slow"),
    ]
    assert (inside / "output/1.stdout").read_bytes() == OUTPUT
    found = {each["guest"]: (inside / each["file"]).read_text() for each in run["collected"]}
    assert found == dict(zip(GUEST_FILES, "012", strict=True))
    names = {each["file"].lower() for each in run["collected"]}
    assert names == {"collected/etc/a", "collected/etc/a~", "collected/.%2e/.%2e/x/%2drf%0a%1b%ff"}


def test_endless_output_is_cut_and_still_hashed(tmp_path, monkeypatch):
    monkeypatch.setattr(run_record, "MAX_OUTPUT", 10)
    make_bundle(record_a_run(tmp_path)[0], tmp_path / "run.zip")
    with zipfile.ZipFile(tmp_path / "run.zip") as archive:
        assert archive.read("output/1.stdout") == OUTPUT[:10]
        told = json.loads(archive.read("run.json"))["commands"][0]["stdout"]
    assert told == {"sha256": sha256(OUTPUT), "size": len(OUTPUT), "truncated": True}


def test_a_collected_file_that_has_changed_is_left_out_with_a_warning(tmp_path):
    log, notices = record_a_run(tmp_path)[0], []
    (tmp_path / "found-1").write_text("X")
    make_bundle(log, tmp_path / "run.zip", on_notice=notices.append)
    assert ["found-1 has changed" in notice.text for notice in notices] == [True]
    checked = verify_bundle(tmp_path / "run.zip")
    assert (checked.verdict, [each.path for each in checked.findings]) == (
        "incomplete",
        ["collected/etc/A~"],
    )


def repacked(bundle, target, changes, *, with_new_sums=False):
    with zipfile.ZipFile(bundle) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | changes
    members = {name: data for name, data in members.items() if data is not None}
    if with_new_sums:
        del members["SHA256SUMS"]
        lines = (f"{sha256(data)}  {name}\n" for name, data in members.items())
        members["SHA256SUMS"] = "".join(lines)
    with zipfile.ZipFile(target, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return target


def test_any_member_that_is_changed_removed_or_added_is_named(made, tmp_path):
    _, _, bundle, _ = made
    with zipfile.ZipFile(bundle) as archive:
        names = archive.namelist()
        changes = [{name: archive.read(name) + b"!"} for name in names if name != "SHA256SUMS"]
    for change in [*changes, *({name: None} for name in names), {"logs/../../extra": b""}]:
        checked = verify_bundle(repacked(bundle, tmp_path / "changed.zip", change))
        assert checked.verdict == "altered", change.keys()
        assert change.keys() <= {finding.path for finding in checked.findings}


def test_new_sums_do_not_cover_a_change_up(made, tmp_path):
    _, head, bundle, digest = made
    assert verify_bundle(bundle, head=head)
    for name in ("run.json", "output/1.stdout", "collected/etc/a", "collected/new"):
        forged = repacked(bundle, tmp_path / "forged.zip", {name: b"{}"}, with_new_sums=True)
        assert [(f.kind, f.path) for f in verify_bundle(forged).findings] == [("altered", name)]
    forged = repacked(bundle, tmp_path / "forged.zip", {"report.html": b""}, with_new_sums=True)
    assert verify_bundle(forged, digest=digest).verdict == "altered"


def test_the_command_verifies_a_bundle_and_says_what_is_wrong(made, tmp_path):
    _, _, bundle, digest = made
    result = underwatch("verify", bundle, "--digest", digest)
    assert (result.returncode, result.stderr) == (0, "")
    assert "is intact" in result.stdout
    (cut := tmp_path / "cut.zip").write_bytes(bundle.read_bytes()[:-100])
    result = underwatch("verify", cut, "--json")
    assert (result.returncode, json.loads(result.stdout)["verdict"]) == (1, "altered")


def test_several_runs_have_a_folder_each_and_an_old_log_is_taken_as_it_is(made, tmp_path):
    logs = [made[0], record_a_run(tmp_path)[0], SAMPLES[0]]
    make_bundle(logs, tmp_path / "all.zip", on_notice=ignore)
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        names = set(archive.namelist())
    assert {"run-1/run.json", "run-2/output/1.stdout", "logs/version-1.uwlog"} <= names
    checked = verify_bundle(tmp_path / "all.zip")
    assert (checked.verdict, checked.findings) == ("incomplete", [])


def test_a_bundle_of_format_1_is_intact():
    """It is of a real run. Its report is left empty, as the chart library is not ours to keep."""
    checked = verify_bundle(SAMPLE)
    assert (checked.verdict, checked.files) == ("intact", 8)
