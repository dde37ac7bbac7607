"""With every service on, long stress and many rollbacks leave nothing behind."""

import itertools
import os
import shutil
import threading
import time
from pathlib import Path

import pytest

from tests.boot.checkpoints import rig
from tests.boot.guest import PROGRAMS, catch_up, machine_with_programs, sh
from tests.boot.network.peers import serving
from underwatch import read_log
from underwatch.orders.services import SERVICES

pytestmark = pytest.mark.full

MINUTES = float(os.environ.get("SOAK_MINUTES", "45"))
STRESSORS = [
    "--fork 1 --vfork 1 --zombie 1 --zombie-max 200",
    "--vm 1 --vm-bytes 24M --mmap 1 --mmap-bytes 8M",
    "--hdd 1 --hdd-bytes 8M --dentry 1",
    "--switch 1 --pipe 1 --futex 1",
    # Threads by `sem`: `pthread` of 0.15.06 may leave one unjoined as time runs out, and crash.
    "--sem 1 --sem-procs 16 --signal 1 --timer 1 --timer-freq 2000",
    "--sock 1 --udp 1 --epoll 1",
    "--iomix 1 --iomix-bytes 4M --fault 1",
]
SECONDS = {"bochs": 1, "qemu": 8}  # For each run of stress-ng. QEMU's are the host's.
NOT_STARTED = 3  # Its status if one had no time to set itself up. That for a failure is 2.
# `trust` cannot be turned off, and needs these.
LASTING = {"processes", "probes"}
NOTABLE = {"panic", "alert", "lost", "network.restart", "rollback"}


def work(machine, stressors, trusted=""):
    """Lists stress-ng's failure, if any, with the kernel's last words."""
    others = f"{PROGRAMS}/spawn fork-exec 30 100; uw box run box -- touch /tmp/note; {trusted}"
    # It signals random pids, and one in the compartment would rightly raise an alert.
    stress = f"unshare -pf --mount-proc stress-ng {stressors} --verify -v --temp-path /var/tmp 2>&1"
    said = sh(machine, f"mkdir -p /var/tmp; {stress} & {others}\nwait $! && echo 0 || echo $?")
    if int(said.splitlines()[-1]) in (0, NOT_STARTED):
        return []
    return [said + sh(machine, "dmesg | tail")]


def reuse_free_memory(machine):
    """A frame in which trusted code once lay stays watched until it is written."""
    free = sh(machine, "sync; echo 3 > /proc/sys/vm/drop_caches; grep MemAvailable /proc/meminfo")
    sh(machine, f"pages allocate - {(int(free.split()[1]) >> 10) - 8} 1")


def holdings(machine, services):
    """Of the hypervisor, once it has nothing to remember, and of the host's tools."""
    spaces = sum(bool(row.get("space")) for row in machine.ps())
    passing = [name for name in services if name not in LASTING]
    machine.disable(*passing)
    if "trust" in machine.order("status")["on"]:
        reuse_free_memory(machine)
    sh(machine, "sleep 2.1")  # Large pages are rejoined each second.
    pool = machine.status()["pool_used"]
    machine.enable(*passing)
    files = len(list(Path("/proc/self/fd").iterdir()))
    return {"spaces": spaces, "pool": pool, "files": files, "threads": threading.active_count()}


def one_round(machine, stressors, trusted):
    failures = work(machine, stressors, trusted)
    machine.checkpoint()
    failures += work(machine, stressors)  # There is no network until the commit.
    machine.rollback()
    failures += work(machine, stressors)
    rig.commit(machine)
    return failures


@pytest.mark.timeout(60 * MINUTES + 1200)
@pytest.mark.parametrize("emulator", ["bochs", "qemu"])
def test_a_soak_leaks_nothing(emulator, tmp_path):
    log = tmp_path / "log"  # `machine.events` keeps only the latest.
    has_trust = emulator == "bochs"  # It needs an Intel CPU.
    services = [name for name in SERVICES if name != "trust"]
    with serving() as peers:
        network = {"trust": shutil.which("wget"), "expose": peers.ports} if has_trust else {}
        trusted = f"{PROGRAMS}/wget -nv -O - http://10.0.2.2:{peers.web}/" if has_trust else ""
        options = {"cpus": 2, "package": "stress-ng", "enable": services, **network}
        with machine_with_programs(emulator=emulator, log=log, **options) as machine:
            sh(machine, "dmesg -n 5; uw box create box; uw box run box -- true")
            start = catch_up(machine)  # `integrity` has reported the modules that this loads.
            rig.clear_console(machine)
            end, seen, failures = time.monotonic() + 60 * MINUTES, [], []
            for stressors in itertools.cycle(STRESSORS):
                failed = one_round(machine, f"{stressors} --timeout {SECONDS[emulator]}", trusted)
                failures += failed
                seen.append(holdings(machine, services))
                print(len(seen), seen[-1], *failed, flush=True)
                if time.monotonic() > end:
                    break
            catch_up(machine)
            complaints = rig.complaints(machine, in_qemu=emulator == "qemu")
    assert complaints == []
    notices = []
    whole = read_log(log, on_notice=notices.append)
    events = [each for each in whole if each.type in NOTABLE and each.time >= start.time]
    assert notices == []
    assert [event for event in events if event.type != "rollback"] == []
    assert len(events) == len(seen)
    # The pool's use varies by some tables, with where the living processes' roots lie.
    early, late = seen[: len(STRESSORS)], seen[-len(STRESSORS) :]
    assert len(seen) > 2 * len(STRESSORS)
    for name in seen[0]:
        assert min(each[name] for each in late) <= max(each[name] for each in early), name
    assert failures == []
