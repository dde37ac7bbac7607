"""Past the limit of its pool the tracker says so, the guest runs on, and tracking recovers."""

import pytest

from tests.boot.efi_guest import run_guest
from tests.boot.guest import of_type

POOL = 4 << 20
BYTES_A_SPACE = 120 + 4096 / 512  # By docs/processes.md, with 512 roots in each 2 MiB.


def test_more_spaces_than_fit_give_an_alert_and_those_that_fit_stay_right():
    run = run_guest("crowd", cpus=1, lossless=True)
    starts = of_type(run.after("crowd begins"), "process.start")
    assert len(starts) == pytest.approx(POOL / BYTES_A_SPACE, rel=0.15)
    assert len(starts) < run["crowd.spaces"]
    assert {alert.kind for alert in run.of_type("alert")} == {"untracked-process"}
    exits = of_type(run.after("crowd ends"), "process.exit")
    assert [event.space for event in exits] == [event.space for event in starts]
    start, end = of_type(run.after("crowd has gone"), "process.start", "process.exit")
    assert start.space == end.space > starts[-1].space
