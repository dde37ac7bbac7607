"""The machines that the tests of trust share: one for each kernel, with two CPUs."""

import shutil
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from tests.boot.guest import BUILD, PROGRAMS, machine_with_programs, news_from, sh
from tests.boot.kernels import share_machines
from tests.boot.network.peers import free_port, serving
from tests.python.log.encoder import underwatch

SOCKETS = BUILD / "programs/sockets"


def pytest_generate_tests(metafunc):
    share_machines(metafunc, "network", quick="6.1", full="6.12")


def changed(program, section, target):
    """A copy in which one byte differs, amid that section."""
    shutil.copy(program, target)
    with target.open("r+b") as file:
        found = ELFFile(file).get_section_by_name(section)
        file.seek(found["sh_offset"] + found["sh_size"] // 2)
        byte = file.read(1)[0]
        file.seek(-1, 1)
        file.write(bytes([byte ^ 1]))
    return target


@pytest.fixture(scope="package")
def kernel(request):
    return request.param


@pytest.fixture(scope="package")
def peers():
    with serving() as served:
        yield served


@pytest.fixture(scope="package")
def folder(kernel, tmp_path_factory):
    return tmp_path_factory.mktemp("network")


@pytest.fixture(scope="package")
def capture(folder):
    return folder / "frames.pcap"


@pytest.fixture(scope="package")
def forwarded(kernel):
    """It leads to port 80."""
    return free_port()


@pytest.fixture(scope="package")
def natively(peers):
    """What Linux itself makes of `sockets exercise` with the same card, and where the card is."""
    with machine_with_programs(native=True, expose=peers.ports, timeout=600) as machine:
        place = sh(machine, "head -n 1 /sys/class/net/eth0/device/resource").split()[0]
        return sh(machine, f"sockets exercise {peers.echo} 1"), place


@pytest.fixture(scope="package")
def booted(kernel, peers, folder, capture, forwarded, natively):
    """Trusts wget, curl, `sockets`, and a variant of that, `limited`, which may reach one port."""
    (extra := folder / "extra").mkdir()
    wget, curl = (Path(shutil.which(name)) for name in ("wget", "curl"))
    changed(wget, ".text", extra / "wget-code")
    changed(wget, ".rodata", extra / "wget-text")
    changed(SOCKETS, ".note.gnu.build-id", extra / "untrusted")
    limited = changed(SOCKETS, ".eh_frame", extra / "limited")
    manifest = folder / "limited.toml"
    made = underwatch("trust", limited, "--allow", f"10.0.2.0/24:{peers.echo}", "-o", manifest)
    assert (made.returncode, made.stderr) == (0, "")
    with machine_with_programs(
        kernel=f"{kernel}-generic" if kernel == "6.1" else kernel,
        cpus=2,
        copy=[(extra, PROGRAMS)],
        trust=[wget, curl, SOCKETS, manifest],
        expose=peers.ports,
        forward={forwarded: 80},
        capture=capture,
        lossless=True,
        log=folder / "run.uwlog",
    ) as machine:
        machine.wait_for("network.up", own="10.0.2.15", timeout=60)
        yield machine


@pytest.fixture
def machine(booted):
    sh(booted, "killall -q sockets limited untrusted || true")
    return booted


@pytest.fixture
def news(machine):
    return news_from(machine)
