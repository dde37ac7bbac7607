"""Runs the tests of a folder on two kernels, with one boot for each."""

import pytest


def share_machines(metafunc, folder, *, quick, full):
    """For `pytest_generate_tests`, in a folder that has a fixture `kernel`."""
    if "kernel" in metafunc.fixturenames:
        marks = {name: [pytest.mark.xdist_group(f"{folder}-{name}")] for name in (quick, full)}
        marks[full].append(pytest.mark.full)
        cases = [pytest.param(name, marks=each) for name, each in marks.items()]
        metafunc.parametrize("kernel", cases, indirect=True, scope="package")
