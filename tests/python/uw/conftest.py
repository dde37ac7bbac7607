import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from tests.python.uw.reporter import PROGRAMS, StandIn


@pytest.fixture
def linger():
    """Starts a process of one of the kinds in linger.c, and returns its pid."""
    groups = []

    def start(kind, program=PROGRAMS / "linger"):
        groups.append(int(subprocess.check_output([program, kind])))
        return groups[-1]

    yield start
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


@pytest.fixture
def stand_in():
    # Not in tmp_path, which a reporter that has given up root cannot reach.
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).chmod(0o666)
        yield StandIn(Path(file.name))
