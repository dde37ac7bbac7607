"""The hypervisor's own page tables, read from the emulator's memory and walked by the manual."""

import struct
from typing import NamedTuple

import pytest

from tests.boot.checkpoints.emulator import Ram
from tests.boot.efi_guest import guest_machine, results_in

pytestmark = pytest.mark.xdist_group("own-tables")

PAGE, CPUS = 4096, 2
PRESENT, WRITABLE, USER, LARGE, NO_EXECUTE = 1, 2, 4, 1 << 7, 1 << 63
FRAME = (1 << 52) - PAGE


class Leaf(NamedTuple):
    addresses: range
    frame: int
    entry: int


class Reserved(NamedTuple):
    base: int
    content: bytes

    def words(self, address, pages=1):
        if not 0 <= address - self.base <= len(self.content) - pages * PAGE:
            return ()
        return struct.unpack_from(f"<{512 * pages}Q", self.content, address - self.base)

    def leaves(self, table, shift=39, start=0, only=None):
        for index, entry in enumerate(self.words(table)):
            addresses = range(start + (index << shift), start + (index + 1 << shift))
            if entry & PRESENT and (only is None or only in addresses):
                if shift == 12 or entry & LARGE:
                    yield Leaf(addresses, entry & FRAME, entry)
                else:
                    yield from self.leaves(entry & FRAME, shift - 9, addresses.start, only)

    def pages(self):
        return range(self.base, self.base + len(self.content), PAGE)


@pytest.fixture(scope="module")
def reserved(tmp_path_factory):
    """The guest only waits. By `network.up` the stack has run in its own address space."""
    (disk := tmp_path_factory.mktemp("tables") / "disk").write_bytes(bytes(1 << 20))
    with guest_machine("havoc:0", disk=disk, pool=4, setting={"network": "dhcp"}) as machine:
        machine.wait_for_console(r"havoc.rounds \w+\s")
        machine.wait_for("network.up")
        boot, ram = machine.events[0], Ram(machine, disk, results_in(machine.console)["havoc.code"])
        assert boot.cpus == CPUS
        base = int(boot.reserved_base, 16)
        return Reserved(base, ram.read(base, boot.reserved))


@pytest.fixture(scope="module")
def spaces(reserved):
    """The leaves of each table that maps the hypervisor's first page to itself."""
    first = (range(reserved.base, reserved.base + PAGE), reserved.base)
    return [
        list(reserved.leaves(page))
        for page in reserved.pages()
        if [leaf[:2] for leaf in reserved.leaves(page, only=reserved.base)] == [first]
    ]


def test_nothing_is_both_writable_and_executable(spaces):
    assert len(spaces) == 2, "the hypervisor's, and the network stack's"
    for leaves in spaces:
        code = [leaf for leaf in leaves if not leaf.entry & NO_EXECUTE]
        assert code
        assert [leaf for leaf in code if leaf.entry & WRITABLE] == []


def test_its_code_is_writable_at_no_other_address(spaces):
    for leaves in spaces:
        code = [leaf.frame for leaf in leaves if not leaf.entry & (NO_EXECUTE | USER)]
        for leaf in leaves:
            frames = range(leaf.frame, leaf.frame + len(leaf.addresses))
            assert not (leaf.entry & WRITABLE and any(frame in frames for frame in code))


def test_both_stacks_of_each_cpu_lie_above_a_page_that_is_not_mapped(reserved, spaces):
    leaves = spaces[0]
    holes = [page for page in reserved.pages() if all(page not in x.addresses for x in leaves)]
    code = {leaf.frame for leaf in leaves if not leaf.entry & NO_EXECUTE}
    assert len(holes) == 2 * CPUS
    for main, emergency in zip(holes[::2], holes[1::2], strict=True):
        assert emergency == main + 9 * PAGE
        assert any(word & FRAME in code for word in reserved.words(emergency - PAGE)), "no frames"
