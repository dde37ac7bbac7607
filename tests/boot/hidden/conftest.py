import pytest

from tests.boot.hidden.scene import watched_machine


@pytest.fixture(scope="package")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("hidden") / "log"


@pytest.fixture(scope="package")
def machine(log):
    """The quick tests of this folder share it. They are in the group "hidden"."""
    with watched_machine(cpus=2, log=log) as machine:
        yield machine
