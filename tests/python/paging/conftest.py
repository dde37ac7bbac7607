from contextlib import ExitStack

import pytest

from tests.python.paging.receivers import Hook
from underwatch.paging import courier
from underwatch.paging.pager import Pager


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def pager(warnings, monkeypatch):
    """Makes pagers that have started, and that soon try again."""
    monkeypatch.setattr(courier, "FIRST_PAUSE", 0.02)
    monkeypatch.setattr(courier, "_LAST_PAUSE", 0.02)
    with ExitStack() as pagers:

        def make(**options):
            made = Pager(**options)
            made.start(warnings.append)
            pagers.callback(made.close)
            return made

        yield make


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook
