"""What inflation does to programs, and when it ends. The tests give the order themselves."""

import hashlib
import itertools
import lzma
import subprocess

import pytest

from tests.boot.guest import BUILD, PATIENCE, PROGRAMS, catch_up, of_type, sh
from tests.boot.hidden.scene import BUSY, Scene, watched_machine
from tests.boot.relay import attached, cabled
from underwatch import OrderError

LONGEST_SPAN, LIFETIME, BUDGET = 0.2, 2.0, 2.0  # docs/hidden.md
SLACK = 0.01
TICK = 0.1

shared = pytest.mark.xdist_group("hidden")
_rounds = itertools.count(1_000_000)


def inflate(guest, seconds=60):
    guest.order("inflate", round=next(_rounds), milliseconds=round(seconds * 1000))


def reckon_under_inflation(machine):
    """Gives the causes for which its patches were removed."""
    scene = Scene(machine)
    sh(machine, "reckon 20 > /tmp/sums & usleep 50000; killall -STOP reckon")
    inflate(machine)
    sh(machine, "killall -CONT reckon; while pidof reckon; do usleep 200000; done")
    scene.catch_up()
    truth = subprocess.run([BUILD / "programs/reckon", "20"], capture_output=True, check=True)
    assert machine.read_file("/tmp/sums") == truth.stdout

    patches = scene.of_type("inflation.patch")
    spaces = [patch.space for patch in patches]
    own = [patch for patch in patches if patch.space == max(spaces, key=spaces.count)]
    assert len(own) >= 10
    assert len({round(patch.cpu_time, 3) for patch in own}) >= 5, "the spans are random"
    assert max(patch.cpu_time for patch in patches) <= LONGEST_SPAN + SLACK
    assert max(patch.duration for patch in patches) <= LIFETIME + 2 * TICK
    assert sum(patch.cpu_time for patch in own) <= BUDGET + SLACK
    return {patch.cause for patch in own}


@shared
def test_threads_that_read_and_rewrite_their_code_get_the_same_result(machine):
    causes = set()
    for _ in range(8):  # Whether a patch falls into the page that is rewritten is up to chance.
        if (causes := causes | reckon_under_inflation(machine)) >= {"time", "write"}:
            break
    assert {"time", "write"} <= causes

    program = hashlib.sha256((BUILD / "programs/reckon").read_bytes()).hexdigest()
    digest = f"sha256sum {PROGRAMS}/reckon"
    cached, on_disk = sh(
        machine, f"{digest}; sync; echo 3 > /proc/sys/vm/drop_caches; {digest}"
    ).splitlines()
    assert cached.split()[0] == on_disk.split()[0] == program


@shared
@pytest.mark.bochs
def test_the_guest_charges_the_spinning_to_the_candidate_and_not_to_others_with_its_code(machine):
    def cpu_seconds(worker):
        return int(sh(machine, f"cut -d ' ' -f 1 /proc/{worker.pid}/schedstat")) / 1e9

    scene, habit = Scene(machine), {"run": 0.002, "sleep": 0.1}
    (candidate,) = scene.start("worker", **habit)
    inflate(machine)
    (later,) = scene.start("later", **habit)
    scene.wait(10)
    patches = [
        patch for patch in scene.of_type("inflation.patch") if patch.space == candidate.space
    ]
    assert sum(patch.cpu_time for patch in patches) == pytest.approx(BUDGET, rel=0.1)
    share = habit["run"] / (habit["run"] + habit["sleep"])
    assert cpu_seconds(later) < 1.5 * share * (scene.now - later.born)
    assert cpu_seconds(candidate) > 0.9 * BUDGET


@shared
def test_a_patch_goes_with_its_process_and_all_go_on_time(machine):
    scene = Scene(machine)
    workers = scene.start("worker", 6, run=100, sleep=0)
    inflate(machine, 60)
    sh(machine, f"usleep 500000; kill -KILL {' '.join(str(worker.pid) for worker in workers[:3])}")
    inflate(machine, 0.5)
    scene.wait(2)
    exits = {event.space: event.time for event in scene.of_type("process.exit")}
    cut = [p for p in scene.of_type("inflation.patch") if p.cause in ("exit", "unmapped")]
    assert {patch.space for patch in cut} & {worker.space for worker in workers[:3]}
    for patch in scene.of_type("inflation.patch"):
        assert patch.time <= exits.get(patch.space, patch.time) + 2 * TICK
    began, ended = scene.of_type("inflation")[-2:]
    assert (ended.active, ended.cause) == (False, "time")
    assert ended.time - began.time == pytest.approx(0.5 + TICK / 2, abs=TICK)
    assert scene.of_type("inflation.patch")[-1].seq < ended.seq


@pytest.mark.full
def test_programs_that_share_a_patched_library_give_unchanged_output_and_files():
    files = "/usr/bin/xz /usr/lib/x86_64-linux-gnu/liblzma.so.5* /lib/x86_64-linux-gnu/libc.so.6"
    digest = f"sync; echo 3 > /proc/sys/vm/drop_caches; sha256sum {files}"
    pack = "/usr/bin/xz -0 -T2 --block-size=65536 < /tmp/text"
    with watched_machine(cpus=2, kernel="6.12", package="xz-utils") as machine:
        scene = Scene(machine)
        before = sh(machine, f"seq 200000 > /tmp/text; {pack} > /tmp/plain.xz; {digest}")
        sh(machine, f"{pack} > /tmp/a.xz & {pack} > /tmp/b.xz & usleep 200000; killall -STOP xz")
        maps = sh(
            machine, "grep -h 'r-x.*liblzma' $(for p in $(pidof xz); do echo /proc/$p/maps; done)"
        )
        inflate(machine)
        sh(machine, f"killall -CONT xz; {pack} > /tmp/c.xz; while pidof xz; do sleep 1; done")
        scene.catch_up()
        assert sh(machine, digest) == before
        plain = machine.read_file("/tmp/plain.xz")
        assert [machine.read_file(f"/tmp/{name}.xz") for name in "abc"] == [plain] * 3
        assert lzma.decompress(plain) == machine.read_file("/tmp/text")
    libraries = [
        range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in maps.splitlines()
    ]
    assert len(libraries) == 2
    for library in libraries:
        assert sum(int(p.address, 16) in library for p in scene.of_type("inflation.patch")) >= 5


@pytest.mark.full
def test_a_pulled_cable_ends_it():
    with cabled(enable="hidden") as (machine, relay), attached(relay, lease=2) as guest:
        sh(machine, "crowd workers worker 4 1000 10000 1")
        guest.wait_for("census", timeout=PATIENCE)
        inflate(guest)
        with relay.pulled():
            ended = machine.wait_for("inflation", active=False, timeout=PATIENCE)
            sh(machine, "sleep 2")
            catch_up(machine)
        began = machine.wait_for("inflation", active=True)
        patches = of_type(machine.events, "inflation.patch")
    assert ended.cause == "host"
    assert ended.time - began.time < 2 + 2 * TICK
    assert patches[-1].cause == "host"
    assert patches[-1].seq < ended.seq


@pytest.mark.full
def test_the_settings_can_forbid_it():
    notices = []
    with watched_machine(setting="inflation=no", on_notice=notices.append) as machine:
        with pytest.raises(OrderError, match="forbid") as refusal:
            inflate(machine)
        assert refusal.value.outcome == "refused"
        scene = Scene(machine)
        scene.start("worker", **BUSY)
        scene.start("hidden", run=250e-6, sleep=0.5)
        assert scene.wait(600, lambda: notices)
    assert "inflation is forbidden" in notices[0].text
    assert scene.of_type("inflation", "inflation.patch") == []
