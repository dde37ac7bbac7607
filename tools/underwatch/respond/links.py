"""Makes it safe for the kernel to reap a task that was taken off its list."""

import struct

from underwatch.linux import Kernel
from underwatch.memory import ADDRESS_LIMIT, Memory
from underwatch.orders.errors import NotPresentError

_LINKS = struct.Struct("<QQ")  # struct list_head: next and prev.


def mend_links(kernel: Kernel, task: int) -> bool:
    """Points the task's links at itself if they are stale or poisoned. Says whether it did.

    Reaping takes it off the list once more, which would follow them. The guest must be paused.
    """
    memory, node = kernel.memory, task + kernel.types.offset("task_struct", "tasks")
    following, previous = _links(memory, node)
    # One neighbour alone may disagree because another CPU is changing the list.
    if node in (_links(memory, following)[1], _links(memory, previous)[0]):
        return False
    memory.write(node, _LINKS.pack(node, node))
    return True


def _links(memory: Memory, node: int) -> tuple[int, ...]:
    try:
        return _LINKS.unpack(memory.read(min(node, ADDRESS_LIMIT - _LINKS.size), _LINKS.size))
    except NotPresentError:
        return 0, 0
