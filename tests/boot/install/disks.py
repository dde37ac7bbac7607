"""Disks that boot by themselves, and machines that leave it to them."""

import tempfile
from pathlib import Path

from tests.boot.install.debian import ESP_OFFSET
from underwatch import Machine, MachineError, host

TIMEOUT = 800  # Wall seconds.
LINK = {"port": "com2"}
GREETING = LINK | {"next_options": "greet"}


def machine_on(disk, /, **options):
    """The machine brings no hypervisor, so one that runs came from the disk."""
    defaults = {"native": True, "baud": 115200, "timeout": TIMEOUT}
    return Machine(boot_disk=disk, **defaults | options)


def boot(disk, until=None, /, **options):
    """Runs to the power-off, or until the console shows this."""
    machine = machine_on(disk, **options)
    try:
        with machine:
            if until:
                machine.wait_for_console(until)
            else:
                assert machine.wait() == "power-off"
    except MachineError as error:
        error.add_note(machine.console[-3000:])
        raise
    return machine


def put(disk, files, offset=ESP_OFFSET):
    """Each file is bytes, or a path on the host."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files.items():
            (path := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.read_bytes() if isinstance(content, Path) else content)
        host.run("mcopy", "-i", f"{disk}@@{offset}", "-so", *Path(scratch).iterdir(), "::")
