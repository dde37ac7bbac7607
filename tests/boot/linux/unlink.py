"""Hides a process from the kernel's list of tasks, through the hypervisor's memory writes."""

import struct
import time

from tests.boot.linux.truth import task_address

POISON = (0xDEAD_0000_0000_0100, 0xDEAD_0000_0000_0122)  # What the kernel's `list_del` leaves.


def unlink_task(machine, pid, links=None):
    """The node is left pointing at itself, so that the kernel can delete it again at the exit.

    `links` are other values for its two pointers.
    """
    kernel = machine.kernel()
    memory = kernel.memory
    while True:
        with machine.paused():
            # The lock's first byte is set while a CPU changes the list.
            if memory.read(kernel.symbols["tasklist_lock"], 1) == b"\0":
                node = task_address(machine, pid) + kernel.types.offset("task_struct", "tasks")
                following, previous = struct.unpack("<QQ", memory.read(node, 16))
                memory.write(previous, struct.pack("<Q", following))
                memory.write(following + 8, struct.pack("<Q", previous))
                memory.write(node, struct.pack("<QQ", *links or (node, node)))
                return
        time.sleep(0.01)
