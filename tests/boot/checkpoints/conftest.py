"""The machine that most tests of this folder share. Each leaves it with no checkpoint open."""

import pytest

from tests.boot.checkpoints.rig import booted, make_disk


@pytest.fixture(scope="package")
def image(tmp_path_factory):
    return make_disk(tmp_path_factory.mktemp("checkpoints"))


@pytest.fixture(scope="package")
def shared(image):
    with booted(image, cpus=2, network_card=True, lossless=True, timeout=None) as machine:
        yield machine


@pytest.fixture
def machine(shared):
    yield shared
    while shared.checkpoints().open:
        shared.rollback(end=True)
    shared.resume()
