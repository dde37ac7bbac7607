import itertools
from contextlib import ExitStack

import pytest

from tests.python.report.browser import chromium, opened
from underwatch.report import write_report


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def read(browser, tmp_path):
    """Opens the report of boots, each in a log of its own, or of logs."""
    serial = itertools.count()
    with ExitStack() as stack:

        def read(*sources, width=1280, **options):
            logs = [
                source.save(tmp_path / f"{next(serial)}.uwlog")
                if hasattr(source, "save")
                else source
                for source in sources
            ]
            target = tmp_path / "report.html"
            write_report(logs, target, force=True, on_notice=lambda notice: None, **options)
            return stack.enter_context(opened(browser, target, width))

        yield read
