"""A real run's bundle, against the files themselves and the guest's own account."""

import hashlib
import json
import zipfile

import pytest

from underwatch import Machine, connect, make_bundle, verify_bundle
from underwatch.emulator import parts

SCRIPT = "uname -r; sha256sum /in/deep/data >&2; mkdir /out; seq 3 > /out/list; exit 3"


@pytest.mark.full
def test_a_bundle_tells_what_went_in_and_what_came_out(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/deep/data").write_text("given")
    files = {"copy": {tmp_path / "in": "/in"}, "collect": {"/out": tmp_path / "out"}}
    with Machine(log=(log := tmp_path / "log"), socket=tmp_path / "socket", **files) as machine:
        result = machine.exec(["sh", "-c", SCRIPT])
        with connect(machine.socket) as client:
            client.exec(["echo", "by the socket"])
    make_bundle(log, bundle := tmp_path / "run.zip", on_notice=pytest.fail)
    assert verify_bundle(bundle, head=machine.head)
    with zipfile.ZipFile(bundle) as archive:
        run = json.loads(archive.read("run.json"))
        assert archive.read("output/1.stdout") == result.stdout
        assert archive.read("output/2.stdout") == b"by the socket\n"
        assert archive.read("collected/out/list") == b"1\n2\n3\n"
    image = parts.kernel("6.1", print).image.read_bytes()
    assert run["kernel"]["release"] == result.text.strip()
    assert run["kernel"]["sha256"] == hashlib.sha256(image).hexdigest()
    assert [each["sha256"] for each in run["inputs"]] == [result.stderr.decode().split()[0]]
    assert [each["status"] for each in run["commands"]] == [3, 0]
    assert (run["ended"], run["error"]) == (True, None)
