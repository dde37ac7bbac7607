"""The machines that the tests of this folder share: one for each kernel, with two CPUs."""

import pytest

from tests.boot.guest import machine_with_programs, news_from, sh
from tests.boot.kernels import share_machines
from tests.boot.policy.modules import build_module

QUICK, FULL = "6.12", "6.1"


def pytest_generate_tests(metafunc):
    share_machines(metafunc, "policy", quick=QUICK, full=FULL)


@pytest.fixture(scope="package")
def kernel(request):
    return request.param


@pytest.fixture(scope="package")
def machine(kernel, tmp_path_factory):
    disk = tmp_path_factory.mktemp("policy") / "disk.img"
    disk.write_bytes(bytes(1 << 20))
    options = {"copy": [(build_module(kernel), "/meddle.ko")], "disk": disk, "restart": True}
    with machine_with_programs(kernel=kernel, cpus=2, lossless=True, **options) as machine:
        machine.disk_image = disk
        sh(machine, "mount -t tracefs none /sys/kernel/tracing")
        yield machine


@pytest.fixture
def probes(machine):
    with machine.probes() as probes:
        yield probes


@pytest.fixture
def news(machine):
    return news_from(machine)


@pytest.fixture
def enforce(machine, tmp_path):
    """Arms the policy that a text gives, until the test ends."""
    armed = []

    def arm(text):
        (tmp_path / "policy.toml").write_text(text)
        armed.append(machine.enforce(tmp_path / "policy.toml"))
        return armed[-1]

    yield arm
    for each in armed:
        each.lift()
