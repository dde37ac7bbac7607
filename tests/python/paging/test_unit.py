"""The systemd unit of `attach`, as systemd reads it and as it would start it."""

import json
import os
import re
import shlex
import socket
import subprocess
from pathlib import Path

import pytest

import underwatch
from tests.python.log.encoder import UNDERWATCH, Script, busy_boot
from tests.python.orders.peer import eventually
from underwatch.log.verification import verify_log

pytestmark = pytest.mark.timeout(120)
FOLDER = Path(underwatch.__file__).with_name("systemd")
INSTALLED = "/usr/local/bin/underwatch"
UNIT = (FOLDER / "underwatch-attach@.service").read_text().replace(INSTALLED, str(UNDERWATCH))


def analyze(tmp_path, *arguments):
    (unit := tmp_path / "underwatch-attach@lab.service").write_text(UNIT)
    return subprocess.run(["systemd-analyze", *arguments, unit], capture_output=True, text=True)


def values(key):
    return re.findall(rf"^{key}=(.*)", UNIT.replace("\\\n", " "), re.MULTILINE)


def test_systemd_has_no_complaint(tmp_path):
    result = analyze(tmp_path, "verify", "--man=no")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_systemd_rates_it_as_well_confined(tmp_path):
    result = analyze(tmp_path, "security", "--offline=true")
    assert float(re.search(r"exposure level for \S+ (\d+\.\d)", result.stdout)[1]) <= 2


def test_its_command_line_records_pages_and_stops_cleanly(tmp_path, hook):
    def expand(text):
        return re.sub("%([StC])", rf"{tmp_path}/\1", text).replace("%i", "lab")

    for letter, kind in zip("StC", ("State", "Runtime", "Cache"), strict=True):
        (tmp_path / letter / expand(*values(f"{kind}Directory"))).mkdir(parents=True)
    settings = shlex.split(expand(" ".join(values("Environment"))))
    settings += shlex.split((FOLDER / "example.env").read_text(), comments=True)
    server, daemon = socket.create_server(("127.0.0.1", 0)), socket.socket(type=socket.SOCK_DGRAM)
    daemon.bind(("127.0.0.1", 0))
    env = os.environ | dict(setting.split("=", 1) for setting in settings)
    env["PORT"] = f"socket://127.0.0.1:{server.getsockname()[1]}"
    env["OPTIONS"] = env["OPTIONS"].replace("local", f"udp://127.0.0.1:{daemon.getsockname()[1]}")
    env["UNDERWATCH_WEBHOOK"] = hook.url
    command = []
    for word in expand(*values("ExecStart")).split():
        whole, words = re.fullmatch(r"(?:\$\{(\w+)\}|\$(\w+)|.*)", word).groups()
        command += shlex.split(env[words]) if words else [env[whole] if whole else word]

    with server, daemon, subprocess.Popen(command, env=env, stderr=subprocess.PIPE) as process:
        try:
            with server.accept()[0] as cable:
                cable.sendall(busy_boot().wire() + Script(boot_id=7).wire())
                eventually(lambda: "reboot" in [page.get("kind") for page in hook.pages])
                eventually((tmp_path / "t/underwatch/lab/socket").exists)
        finally:
            process.terminate()
        journal = process.communicate()[1].decode()
        assert "kind" in json.loads(daemon.recv(2048).partition(b" - ")[2])
    assert (process.returncode, "reboot" in journal, "process.start" in journal) == (0, True, False)
    assert verify_log(tmp_path / "S/underwatch/lab/lab.uwlog", head=hook.pages[-1]["head"])
