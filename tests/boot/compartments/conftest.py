"""The machines that the tests of this folder share: one for each kernel, with two CPUs."""

import pytest

from tests.boot.guest import PATIENCE, machine_with_programs, news_from, sh
from tests.boot.kernels import share_machines

CLEAR = """
for name in $(uw box list | cut -d ' ' -f 1); do uw box delete $name; done
killall -q crossing || true
cd /; rm -rf /t /tmp/*; mkdir /t; umount -l /dev/shm; mount -t tmpfs shm /dev/shm
"""


def pytest_generate_tests(metafunc):
    share_machines(metafunc, "compartments", quick="6.1", full="6.12")


@pytest.fixture(scope="package")
def kernel(request):
    return request.param


@pytest.fixture(scope="package")
def log(kernel, tmp_path_factory):
    return tmp_path_factory.mktemp("compartments") / "run.uwlog"


@pytest.fixture(scope="package")
def booted(kernel, log):
    options = {"enable": "compartments,names", "lossless": True, "restart": True, "log": log}
    with machine_with_programs(kernel=kernel, cpus=2, **options) as machine:
        yield machine


@pytest.fixture
def machine(booted):
    """With no compartment, and an empty /t."""
    sh(booted, CLEAR)
    return booted


@pytest.fixture
def news(machine):
    return news_from(machine)


@pytest.fixture
def fails(machine):
    """Gives the one line with which a command fails, or its whole result."""

    def run(script, status=1, *, whole=False):
        result = machine.exec(["sh", "-c", script], timeout=PATIENCE)
        assert result.status == status, result
        assert result.stderr.count(b"\n") == 1, result
        return result if whole else result.stderr.decode().removeprefix("uw: ").strip()

    return run
