"""Looks at, and cuts the power of, the emulator that this test process has started."""

import hashlib
import os
import re
import signal
from pathlib import Path

PAGE = 4096


def emulator_with(image):
    """The pid of the child that has this disk open."""
    children = " ".join(file.read_text() for file in Path("/proc/self/task").glob("*/children"))
    (pid,) = [
        int(child)
        for child in children.split()
        if any(file.resolve() == image.resolve() for file in Path(f"/proc/{child}/fd").iterdir())
    ]
    return pid


def bytes_written(pid):
    return int(re.search(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])


def cut_power(pid):
    os.kill(pid, signal.SIGKILL)


class Ram:
    """The guest's RAM in the emulator's own memory: a truth that owes nothing to the hypervisor."""

    def __init__(self, machine, image, landmark=None):
        self._pid, self._banks = emulator_with(image), machine.memory_map()
        maps = re.findall(r"^(\w+)-(\w+) rw-p", Path(f"/proc/{self._pid}/maps").read_text(), re.M)
        self._base = 0
        start, end = max(
            ([int(edge, 16) for edge in pair] for pair in maps), key=lambda x: x[1] - x[0]
        )
        # Other mappings may have merged with it. A page unlike any other shows where it starts.
        address = landmark or (
            machine.kernel().memory.translate(machine.kernel().symbols["linux_banner"]).physical
        )
        page = machine.physical.read(address - address % PAGE, PAGE)
        self._base = next(
            base
            for base in range(start, end - self._banks[-1].stop + 1, PAGE)
            if self.read(base + address - address % PAGE, PAGE) == page
        )

    def read(self, address, size):
        with Path(f"/proc/{self._pid}/mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, self._base + address)

    def banks(self):
        return {bank.start: self.read(bank.start, len(bank)) for bank in self._banks}

    def hashes(self):
        return {start: hashlib.sha256(data).digest() for start, data in self.banks().items()}
