"""The machines that the tests of this folder share: one for each kernel, with two CPUs."""

import pytest

from tests.boot.guest import catch_up, machine_with_programs, sh
from tests.boot.policy.modules import build_module

QUICK, FULL = "6.12", "6.1"


def pytest_generate_tests(metafunc):
    if "kernel" in metafunc.fixturenames:
        marks = {name: [pytest.mark.xdist_group(f"policy-{name}")] for name in (QUICK, FULL)}
        marks[FULL].append(pytest.mark.full)
        cases = [pytest.param(name, marks=each) for name, each in marks.items()]
        metafunc.parametrize("kernel", cases, indirect=True, scope="package")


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
    """Gives the events of a type, and with these fields, since it was last asked."""
    last = catch_up(machine)

    def since(type, **fields):
        nonlocal last
        start, last = last, catch_up(machine)
        wanted = {"type": type, "boot": start.boot, **fields}.items()
        return [e for e in machine.events if wanted <= e.items() and start.seq < e.seq < last.seq]

    return since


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
