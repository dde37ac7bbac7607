import pytest

from tests.boot import hardware
from underwatch.emulator.options import CHOICES


def pytest_addoption(parser):
    for name, choices in CHOICES.items():
        parser.addoption(f"--{name}", choices=list(map(str, choices)), help="as for underwatch run")


def pytest_configure(config):
    hardware.chosen.update({name: value for name in CHOICES if (value := config.getoption(name))})
    config.addinivalue_line("markers", "bochs: needs Bochs, and is left out with --emulator qemu")
    config.addinivalue_line("markers", "counts_ticks: in QEMU, runs only with --accel icount")


def pytest_collection_modifyitems(config, items):
    if hardware.is_qemu():
        unfit = {"bochs"} if config.getoption("accel") == "icount" else {"bochs", "counts_ticks"}
        left_out = [item for item in items if unfit & {mark.name for mark in item.iter_markers()}]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def chosen_hardware():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("underwatch.machine.Options", hardware.adapted_options)
        yield


@pytest.fixture(scope="session", autouse=True)
def profiles(tmp_path_factory):
    """Keeps the tests, and the commands that they start, out of the user's cache of profiles."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UNDERWATCH_PROFILES", str(folder := tmp_path_factory.mktemp("profiles")))
        yield folder
