"""The process tracker, in a guest that pages as Windows NT does. See tests/efi/topics/Nt.h."""

import pytest

from tests.boot.efi_guest import run_guest

pytestmark = pytest.mark.xdist_group("nt-paging")

PROCESSES = 120
FAR = 64 << 20


@pytest.fixture(scope="module")
def run():
    return run_guest("nt-processes", cpus=1, lossless=True)


@pytest.fixture(scope="module")
def roots(run):
    """Of each process, in the order of their exits: the kernel's, and the shadow or 0."""
    lines = (run[f"nt.exit.{index}"] for index in range(PROCESSES))
    return [tuple(int(word, 16) for word in line.split()) for line in lines]


def test_the_guest_runs_real_processes_of_every_kind(run, roots):
    assert run["nt.miscounts"] == 0
    assert min(run["nt.failures"], run["nt.trims"], run["nt.visits"]) >= 5
    distances = [shadow - root for root, shadow in roots if shadow]
    assert PROCESSES / 2 < len(distances) < PROCESSES
    assert min(distances) < 0 < max(distances)
    assert min(map(abs, distances)) > FAR
    assert {root for root, _ in roots} & {shadow for _, shadow in roots}


def test_each_process_starts_once_and_exits_once_in_the_guests_order(run, roots):
    starts, exits = run.of_type("process.start"), run.of_type("process.exit")
    assert (len(starts), len(exits)) == (PROCESSES, PROCESSES)
    assert {event.space for event in starts} == {event.space for event in exits}
    for event, own in zip(exits, roots, strict=True):
        assert int(event.root, 16) in own
    assert not run.of_type("alert", "lost")


@pytest.mark.bochs  # AMD has no CR3 targets.
def test_a_system_call_makes_no_exit_though_the_roots_lie_far_apart(run):
    assert run.mark("end").exits - run.mark("nt").exits < run["nt.calls"]
