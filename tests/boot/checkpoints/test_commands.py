"""Nesting, the commands, `diff`, dumps, the network and `exec`."""

import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.boot.checkpoints import rig
from tests.boot.checkpoints.emulator import PAGE, Ram
from tests.boot.checkpoints.rig import SECOND_DISK, commit
from tests.boot.clients import BIN, run, underwatch
from tests.boot.disk.images import Partition, data_blocks_of
from tests.boot.guest import BUILD, catch_up, of_type, sh
from underwatch import MachineError, OrderError, UnderwatchError, connect
from underwatch.checkpoints.image import still_image

pytestmark = pytest.mark.xdist_group("checkpoints")

READ_BOTH = "echo 3 > /proc/sys/vm/drop_caches; echo $(cat /dev/shm/level /mnt/level)"


def set_level(machine, level):
    sh(machine, f"echo {level} | tee /dev/shm/level > /mnt/level; sync")


def test_checkpoints_nest_and_only_the_last_commit_reaches_the_disk(machine, image):
    set_level(machine, 0)
    outer, disk = machine.checkpoint(), rig.file_hash(image)
    set_level(machine, 1)
    machine.checkpoint()
    set_level(machine, 2)
    machine.checkpoint()
    set_level(machine, 3)
    with pytest.raises(OrderError, match="not the newest"):
        outer.rollback()
    assert machine.rollback().depth == 3
    assert sh(machine, READ_BOTH) == "2 2\n"
    set_level(machine, 4)
    assert machine.commit().depth == 2
    assert sh(machine, READ_BOTH) == "4 4\n"
    assert machine.rollback(end=True).depth == 1
    assert sh(machine, READ_BOTH) == "1 1\n"
    machine.checkpoint()
    set_level(machine, 5)
    machine.commit()
    outer.rollback()
    assert sh(machine, READ_BOTH) == "0 0\n"
    set_level(machine, 6)
    assert rig.file_hash(image) == disk
    with machine.paused():
        seen = rig.disk_as_seen(machine, image)
        with pytest.warns(UserWarning, match="power cut"):
            assert outer.commit().depth == 0
        assert rig.file_hash(image) == seen != disk
    assert sh(machine, READ_BOTH) == "6 6\n"


def test_a_block_is_undone_unless_it_commits(machine):
    def fail():
        with machine.checkpoint():
            set_level(machine, 1)
            machine.checkpoint()
            raise KeyError

    set_level(machine, 0)
    with pytest.raises(KeyError):
        fail()
    assert (sh(machine, READ_BOTH), machine.checkpoints().open) == ("0 0\n", [])
    with machine.checkpoint() as checkpoint:
        set_level(machine, 2)
        checkpoint.commit(warn=lambda text: None)
    assert sh(machine, READ_BOTH) == "2 2\n"


def test_what_cannot_be_done_is_refused_with_the_reason(machine):
    for action in (machine.rollback, machine.commit, machine.diff):
        with pytest.raises(OrderError, match="no checkpoint is open"):
            action()
    with machine.checkpoint() as checkpoint:
        for _ in range(7):
            machine.checkpoint()
        with pytest.raises(OrderError, match="eight checkpoints are open"):
            machine.checkpoint()
        with pytest.raises(OrderError, match="a checkpoint or a scratch partition needs it"):
            machine.disable("checkpoints")
        with pytest.raises(OrderError, match="no such sector"):
            checkpoint.disk(SECOND_DISK).read(rig.DISK_MIB << 20, 512)
        with pytest.raises(UnderwatchError, match="allows no `write`"):
            checkpoint.physical.write(PAGE, b"x")
    machine.disable("checkpoints")


def test_the_commands_show_and_undo_what_a_program_did(machine, image):
    def command(*words):
        return json.loads(run(*underwatch(machine, *words, "--json")))

    sh(machine, "mkdir -p /mnt/home; cd /mnt/home; echo a > kept; echo b > edited; echo c > lost")
    taken = command("checkpoint", "--sync")
    sh(machine, "cd /mnt/home; echo more >> edited; rm lost; mkdir /dropped; cp /bin/uw /dropped/a")
    diff = command("diff")
    assert [
        (each["device"], each["partition"], each["change"], each["path"]) for each in diff["files"]
    ] == [
        (0, 2, "added", "/dropped"),
        (0, 2, "added", "/dropped/a"),
        (SECOND_DISK, 0, "modified", "/home/edited"),
        (SECOND_DISK, 0, "removed", "/home/lost"),
    ]
    (block,) = data_blocks_of(image, Partition("", 0, 0, 0), "/home/edited")
    assert any(
        each["device"] == SECOND_DISK and 0 <= 8 * block - each["sector"] < each["sectors"]
        for each in diff["sector_runs"]
    )
    assert (diff["checkpoint"], diff["warnings"]) == (taken["number"], [])
    assert f"removed   {SECOND_DISK}:0 /home/lost" in run(*underwatch(machine, "diff"))
    assert f"checkpoint {taken['number']}, taken" in run(*underwatch(machine, "status"))

    undone = command("rollback")
    event = machine.wait_for("rollback", number=taken["number"])
    assert undone == {name: event[name] for name in undone}
    assert undone["sectors"] >= diff["sectors"] > 0
    assert sh(machine, "cat /mnt/home/*; ls /dropped 2>&1 || true").startswith("b\na\nc\nls: ")
    done = subprocess.run(underwatch(machine, "commit"), capture_output=True, text=True, check=True)
    assert "no scratch partition" in done.stderr
    assert done.stdout.endswith("; 0 open\n")


@pytest.mark.full
def test_the_demo_deletes_files_and_brings_them_back():
    shown = run("sh", BUILD.parent / "scripts/demo-rollback.sh", BIN / "underwatch")
    assert "removed   0:2 /home/work/thesis\n" in shown
    assert shown.endswith("Chapter 1\n")


def test_diff_names_just_the_pages_that_differ(machine, image):
    ram = Ram(machine, image)
    machine.pause()
    with machine.checkpoint() as checkpoint:
        before = ram.banks()
        machine.resume()
        sh(machine, "echo 3 > /proc/sys/vm/drop_caches; cat /bin/busybox > /dev/null")
        machine.pause()
        found = checkpoint.diff(files=False).pages
        truth = [
            start + at
            for start, data in ram.banks().items()
            for at in range(0, len(data), PAGE)
            if data[at : at + PAGE] != before[start][at : at + PAGE]
        ]
        assert [page for pages in found for page in pages[::PAGE]] == truth
        start = max(start for start in before if start <= truth[-1])
        assert (
            checkpoint.physical.read(truth[-1], PAGE) == before[start][truth[-1] - start :][:PAGE]
        )


def test_an_image_stands_still_while_the_guest_runs_and_ends_with_its_client(machine, image):
    ram = Ram(machine, image)
    jiffies = machine.kernel().memory.translate(machine.kernel().symbols["jiffies"]).physical
    with connect(machine.socket) as guest:
        guest.pause()
        block = still_image(guest)
        still, then = block.__enter__(), ram.read(jiffies, 8)
        guest.resume()
        set_level(machine, 7)
        sh(machine, "sleep 1")
        assert still.physical.read(jiffies, 8) == then != ram.read(jiffies, 8)
        with pytest.raises(OrderError, match="a dump has an image"):
            machine.checkpoint()
    with machine.checkpoint():
        assert sh(machine, READ_BOTH) == "7 7\n"


@pytest.mark.full
@pytest.mark.parametrize("is_open", [False, True], ids=["of-its-own", "of-the-open-one"])
def test_a_dump_of_a_checkpoint_is_one_moment_of_a_guest_that_runs(
    machine, image, tmp_path, is_open
):
    ram, truth = Ram(machine, image), {}

    def let_go(done, total):
        if not truth:
            truth.update(ram.banks())
            machine.resume()
        elif done > total / 20:
            load.close()  # It has changed what is still to come, and only slows the emulator now.

    with ExitStack() as load:
        load.enter_context(rig.under_load(machine))
        machine.pause()
        if is_open:
            machine.checkpoint()
        before = machine.status()
        dump = machine.dump(tmp_path / "ram", format="raw", checkpoint=True, on_copied=let_go)
        after = machine.status()
    copy = dump.path.read_bytes()
    assert all(copy[start : start + len(data)] == data for start, data in truth.items())
    assert (dump.unverified, len(after["checkpoints"])) == (0, is_open)
    assert after["paused_time"] - before["paused_time"] < (after["uptime"] - before["uptime"]) / 2
    assert rig.complaints(machine) == []


@pytest.mark.full
def test_the_command_dumps_a_checkpoint_as_a_core(machine, tmp_path):
    dump = json.loads(
        run(*underwatch(machine, "dump", tmp_path / "core", "--checkpoint", "--json"))
    )
    assert (dump["checkpoint"], dump["unverified"], dump["warnings"]) == (True, 0, [])
    assert dump["kernel"] == sh(machine, "uname -r").strip()


def test_the_network_card_is_off_for_the_interval_unless_it_is_left_on(machine):
    """Its ring is at address 0, which Linux leaves alone. See Intel's 8254x manual."""
    card = "cd /sys/bus/pci/devices/0000:00:02.0; base=$(head -c 18 resource)"
    master = r"printf '\7' | dd of=config bs=1 seek=4 conv=notrunc"

    def is_sent(index):
        """Whether the card marks that descriptor as done. QEMU's moves its head in any case."""
        ask_for_status = f"devmem {16 * index + 8} 64 0x08000000"
        ring = f"devmem $((base + 0x3818)) 32 {index + 1}"
        status = sh(
            machine, f"{card}; {master}; {ask_for_status}; {ring}; devmem {16 * index + 12}"
        )
        return int(status, 16) == 1

    sh(machine, f"{card}; devmem $((base + 0x3808)) 32 128; devmem $((base + 0x400)) 32 2")
    assert is_sent(0)
    machine.checkpoint()
    assert not is_sent(1)
    assert sh(machine, f"{card}; od -An -j4 -N1 -tu1 config").strip() == "7"
    with machine.checkpoint(network=True):
        assert not is_sent(2)
    commit(machine)
    assert int(sh(machine, f"{card}; devmem $((base + 0x3810))"), 16) == 3
    with machine.checkpoint(network=True):
        assert is_sent(3)
    assert is_sent(4)
    catch_up(machine)
    assert [event.network for event in of_type(machine.events, "checkpoint")[-3:]] == [
        False,
        False,
        True,
    ]


def test_a_command_from_before_the_checkpoint_goes_on_and_a_later_one_is_undone(machine):
    def start(pool, name):
        started = threading.Event()
        script = f"echo; until [ -e /dev/shm/{name} ]; do sleep 0.1; done; exit 3"
        job = pool.submit(
            machine.exec, ["sh", "-c", script], stdout=lambda data: started.set(), timeout=100
        )
        assert started.wait(100)
        return job

    with ThreadPoolExecutor() as pool:
        earlier = start(pool, "earlier")
        with machine.checkpoint():
            later = start(pool, "later")
            sh(machine, "echo taken out > /dev/shm/file")
            assert machine.read_file("/dev/shm/file") == b"taken out\n"
        with pytest.raises(MachineError, match="a rollback undid the command"):
            later.result()
        sh(machine, "touch /dev/shm/earlier")
        assert earlier.result().status == 3


def test_exec_works_after_rollbacks_in_the_middle_of_its_messages(machine):
    def chatter():
        return machine.exec(["sh", "-c", "yes | head -c 400000", "x" * 60_000], timeout=100)

    with ThreadPoolExecutor() as pool:
        for _ in range(6):
            job = pool.submit(chatter)
            with machine.checkpoint():
                pass
            assert job.exception() is None or "a rollback undid" in str(job.exception())
            assert sh(machine, "echo well") == "well\n"
