"""The guest as it stands during one stop. The link is slow, so nothing is fetched twice."""

from collections.abc import Iterator
from typing import NamedTuple

from underwatch.guest import Guest
from underwatch.memory import ADDRESS_LIMIT, Memory
from underwatch.orders.errors import NotPresentError, OrderError, refusal
from underwatch.orders.table import enumeration
from underwatch.units import PAGE_SIZE

LINE = 128  # At 115200 baud, about as long on the wire as the round trip that it may save.
UPPER_HALF = ADDRESS_LIMIT // 2


class Cpu(NamedTuple):
    activity: str
    registers: dict[str, int]


def pieces(address: int, size: int, unit: int) -> Iterator[tuple[int, int]]:
    """The start and size of each piece of a range that is cut at the multiples of `unit`."""
    end = address + size
    while address < end:
        yield address, min(unit - address % unit, end - address)
        address += unit - address % unit


class Snapshot:
    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._cpus: dict[int, Cpu] = {}
        self._tables: dict[int, Memory] = {}
        self._twins: dict[int, Memory | None] = {}
        self._lines: dict[tuple[int, int], bytes] = {}

    def cpu(self, cpu: int) -> Cpu:
        if cpu not in self._cpus:
            if cpu not in range(count := self._guest.info.cpus):
                raise OrderError(f"there is no CPU {cpu}: give 0 to {count - 1}", "bad_value")
            answer = self._guest.order("registers", of_cpu=cpu)
            registers = dict(zip(enumeration("register"), answer["values"], strict=False))
            self._cpus[cpu] = Cpu(answer["activity"], registers)
        return self._cpus[cpu]

    def registers(self, cpu: int) -> dict[str, int]:
        if self.cpu(cpu).activity == "unstarted":
            raise refusal("registers", "not_started")
        return dict(self.cpu(cpu).registers)

    def set_register(self, cpu: int, name: str, value: int) -> None:
        self._cpus.pop(cpu, None)
        self._guest.set_register(name, value, cpu)

    def memory(self, cpu: int, address: int) -> Memory:
        """The CPU's page tables, or the kernel's twin of them if isolation hides the address."""
        if cpu not in self._tables:
            self._tables[cpu] = self._guest.memory(cpu=cpu)
        if address >= UPPER_HALF and cpu not in self._twins:
            self._twins[cpu] = self._find_twin(cpu)
        return (address >= UPPER_HALF and self._twins[cpu]) or self._tables[cpu]

    def read(self, cpu: int, address: int, size: int) -> Iterator[bytes]:
        """Page by page, so that the caller has all that came before a hole."""
        for start, length in pieces(address, size, PAGE_SIZE):
            lines = range(start - start % LINE, start + length, LINE)
            if missing := [line for line in lines if (cpu, line) not in self._lines]:
                try:
                    self._fetch(cpu, missing[0], missing[-1] + LINE)
                except NotPresentError as error:
                    raise NotPresentError(error.outcome, start) from None
            yield b"".join(self._lines[cpu, line] for line in lines)[start % LINE :][:length]

    def write(self, cpu: int, address: int, data: bytes) -> None:
        self._lines.clear()  # The bytes may have other addresses too.
        self.memory(cpu, address).write(address, data)

    def _fetch(self, cpu: int, start: int, end: int) -> None:
        data = self.memory(cpu, start).read(start, end - start)
        for offset in range(0, len(data), LINE):
            self._lines[cpu, start + offset] = data[offset : offset + LINE]

    def _find_twin(self, cpu: int) -> Memory | None:
        """Linux keeps user mode's root in the odd page of a pair, and the kernel's before it.

        That page is believed only if it maps the IDT alike, so no symbols are needed.
        """
        own = self._tables[cpu]
        if not own.root & PAGE_SIZE:
            return None
        twin = self._guest.virtual(own.root - PAGE_SIZE, own.levels)
        idt = self.registers(cpu)["idt_base"]
        try:
            there = twin.translate(idt)
        except NotPresentError:
            return None
        return twin if there.present and there.physical == own.translate(idt).physical else None
