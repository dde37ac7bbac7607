"""Files for tests/programs/change.c to change, and a way to see whether it did."""

import shlex

from tests.boot.guest import PATIENCE, sh

GONE = "gone"
VICTIM_SIZE = 16384


def ways(machine):
    """Each way's name, and whether it starts from a `path` or needs a writable `descriptor`."""
    return dict(line.split() for line in sh(machine, "change list").splitlines())


def make_victim(machine, folder):
    """Give each its own folder: some ways move the folder, or leave a mount in it."""
    path = f"{folder}/victim"
    fill = f"head -c {VICTIM_SIZE} /dev/urandom > {shlex.quote(path)}"
    sh(machine, f"mkdir -p {shlex.quote(str(folder))}; {fill}; sync")
    return path


def state(machine, path):
    """All that a way can change, read afresh from the disk, as `NAME=VALUE` words. Or GONE."""
    return machine.exec(["file-state", path], check=True, timeout=PATIENCE).text.strip()
