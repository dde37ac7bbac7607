"""Which spaces are hidden, by their CPU time alone. docs/performance.md has the figures."""

import json
from collections import Counter

import pytest

from tests.boot.guest import sh
from tests.boot.hardware import is_qemu
from tests.boot.hidden.scene import BUSY, IDLE, Scene, watched_machine
from tests.python.log.encoder import underwatch
from underwatch import read_log

PAPERS_LIMIT = 1000  # Samples, of a second each.
full = pytest.mark.full


def timeless(events):
    """A finding is written to the log a moment after its evidence."""
    return [{**event, "wall": None} for event in events]


def hunt(machine, total, hidden=1, habit=BUSY, starts=0):
    """Returns the scene, and after how long all were identified, if they were."""
    scene = Scene(machine)
    scene.churn(starts)
    scene.start("worker", total - hidden, **BUSY)
    culprits = scene.start("hidden", hidden, **habit)
    spaces = {culprit.space for culprit in culprits}
    scene.wait(PAPERS_LIMIT, lambda: scene.identified >= spaces)
    assert scene.identified <= spaces, "an innocent process was named"
    assert scene.of_type("hidden.detected")[-1].count == hidden
    if scene.identified != spaces:
        return scene, None
    return scene, scene.of_type("hidden.identified")[-1].time - culprits[0].born


@pytest.mark.xdist_group("hidden")
def test_a_busy_process_is_identified_live_and_again_from_the_log(machine, log):
    scene, seconds = hunt(machine, 10)
    assert seconds
    findings = scene.of_type("hidden.detected", "hidden.identified")
    assert findings[-1].method == "regression"
    # QEMU's CPUs take turns by the host's clock, and each is charged for the other's turn.
    assert findings[-1].slope == pytest.approx(1, abs=0.2 if is_qemu() else 0.05)
    assert scene.of_type("inflation") == []
    assert timeless(machine.hidden()) == timeless(findings)

    recorded = list(read_log(log, "hidden"))
    assert recorded[-2:] == findings
    anew = json.loads(underwatch("hidden", log, "--json").stdout)
    assert timeless(anew) == timeless(recorded)
    assert (
        f"--space {findings[-1].space}" in underwatch("hidden", "--socket", machine.socket).stdout
    )


@pytest.mark.xdist_group("hidden")
def test_inflation_identifies_a_process_that_hardly_runs_and_then_ends(machine):
    scene, seconds = hunt(machine, 4, habit={"run": 250e-6, "sleep": 0.5})
    assert seconds
    assert scene.of_type("hidden.identified")[0].method == "inflation"
    assert scene.wait(60, lambda: len(scene.of_type("inflation")) == 2)
    began, ended = scene.of_type("inflation")
    assert (began.active, ended.active, ended.cause) == (True, False, "order")
    patches = scene.of_type("inflation.patch")
    assert len({patch.space for patch in patches}) >= 4, "every candidate that runs is inflated"
    assert all(began.seq < patch.seq < ended.seq for patch in patches)


@pytest.mark.xdist_group("hidden")
def test_a_process_is_not_named_for_the_spins_of_its_vfork_children(machine):
    """Several try, since a report that meets a child in its spin clears the parent."""
    scene = Scene(machine)
    parents = [scene.launch("spawner", "crowd spawner 1000")[0] for _ in range(5)]
    scene.start("hidden", **IDLE)
    assert scene.wait(200, lambda: scene.of_type("inflation"))
    pids = "".join(f" {parent.pid}" for parent in parents)
    sh(machine, f"for pid in {pids * 4}; do kill -USR1 $pid; sleep 1; done")
    scene.wait(30)
    assert scene.identified == set()
    patches = Counter(patch.space for patch in scene.of_type("inflation.patch"))
    assert all(patches[parent.space] >= 2 for parent in parents)


@full
def test_inflation_identifies_it_though_processes_start_in_every_census():
    with watched_machine() as machine:
        habit = {"run": 250e-6, "sleep": 0.5}
        times = [hunt(machine, 10, habit=habit, starts=10)[1] for _ in range(3)]
    print(f"\nat 10 starts a second: identified after {times} s")
    assert all(times)


@full
@pytest.mark.parametrize("total", [10, 25, 50])
def test_one_and_five_are_identified_among_busy_ones(total):
    with watched_machine(inflation=False) as machine:
        for hidden in (1, 5):
            times = [hunt(machine, total, hidden)[1] for _ in range(3)]
            print(f"\n{hidden} among {total}: identified after {times} s")
            assert all(times)


# The mean times of running and sleeping, and the share of trials that the paper got right.
TABLE_2 = [(0.25, 0.5, 1), (0.025, 0.5, 0.9), (0.0025, 0.5, 0), (0.25, 5, 1), (0.25, 50, 0)]
TABLE_3 = [
    *[(run, 0.5, 1) for run in (0.025, 0.0025, 0.00025)],
    *[(0.025, sleep, 1) for sleep in (5, 50, 500)],
    (0.025, 5000, 0),  # The paper's 20% is the chance that it wakes at all.
]


@full
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(
    ("inflation", "run", "sleep", "share"),
    [(False, *row) for row in TABLE_2] + [(True, *row) for row in TABLE_3],
)
def test_the_papers_tables_of_processes_that_run_less_and_less(inflation, run, sleep, share):
    habit, times = {"run": run, "sleep": sleep}, []
    trials = 10 if sleep < 500 else 5
    with watched_machine(inflation=inflation) as machine:
        for _ in range(trials):
            scene, seconds = hunt(machine, 10, habit=habit)
            assert inflation or not scene.of_type("inflation", "inflation.patch")
            times += [round(seconds)] if seconds else []
    print(f"\ninflation {inflation}, run {run}, sleep {sleep}: identified after {times} s")
    assert len(times) >= share * trials
