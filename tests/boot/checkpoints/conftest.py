"""The machine that most tests of this folder share. Each leaves it with no checkpoint open."""

from importlib import import_module

import pytest


def _rig():
    """Pytest may load this file before it has read --controller, on which the rig depends."""
    return import_module("tests.boot.checkpoints.rig")


@pytest.fixture(scope="package")
def image(tmp_path_factory):
    return _rig().make_disk(tmp_path_factory.mktemp("checkpoints"))


@pytest.fixture(scope="package")
def shared(image):
    with _rig().booted(image, cpus=2, network_card=True, lossless=True, timeout=None) as machine:
        yield machine


@pytest.fixture
def machine(shared):
    yield shared
    while shared.checkpoints().open:
        shared.rollback(end=True)
    shared.resume()
