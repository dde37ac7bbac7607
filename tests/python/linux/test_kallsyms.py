"""The symbol table's decoder, on stock kernels and on tables in each layout."""

import io
import struct
from itertools import accumulate

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings

from tests.python.linux.damage import damaged
from underwatch.linux import kallsyms
from underwatch.linux.errors import UnsupportedKernelError
from underwatch.linux.kallsyms import DIGITS, KallsymsError
from underwatch.linux.profile import ENTRY, extract
from underwatch.linux.symbols import LINKED_TEXT, Symbol

SLIDE = 0x1240_0000
TEXT = LINKED_TEXT + SLIDE
TABLE = TEXT + 0x100_0000

# From scripts/kallsyms.c of each release.
LAYOUTS = {
    "6.0": "offsets base count names markers tokens index",
    "6.2": "offsets base count names markers order tokens index",
    "6.4": "count names markers tokens index offsets base order",
    "7.2": "count names markers tokens index offsets order",
}
CODE = [
    Symbol("_text", TEXT, "T"),
    Symbol(ENTRY, TEXT, "T"),
    Symbol("long" * 100, TEXT + 8, "t"),
    *(Symbol(f"function_{i % 1200}", TEXT + 16 * i, "t") for i in range(1, 1301)),
]
PER_CPU = [Symbol("fixed_percpu_data", 0, "A"), Symbol("current_task", 0x1FB80, "A")]


def build(layout, symbols):
    """The table's bytes, and the range of each part."""
    tokens = [
        bytes([i]) if 32 < i < 127 else b"function_" if i == 1 else b"x%d" % i for i in range(256)
    ]
    names = []
    for symbol in symbols:
        packed = (symbol.type + symbol.name).encode().replace(b"function_", b"\1")
        size = len(packed)
        names.append(bytes([size] if size < 128 else [size & 127 | 128, size >> 7]) + packed)
    if symbols[0].type == "A":
        offsets = [s.address if s.type == "A" else TEXT - 1 - s.address for s in symbols]
    else:
        offsets = [s.address - TEXT for s in symbols]
    markers = list(accumulate(map(len, names[:-1]), initial=0))[::256]
    order = sorted(range(len(symbols)), key=lambda i: symbols[i].name)
    parts = {
        "offsets": struct.pack(f"<{len(offsets)}i", *offsets),
        "base": struct.pack("<Q", TEXT),
        "count": struct.pack("<I", len(symbols)),
        "names": b"".join(names),
        "markers": struct.pack(f"<{len(markers)}I", *markers),
        "order": b"".join(i.to_bytes(3, "big") for i in order),
        "tokens": b"".join(token + b"\0" for token in tokens),
        "index": struct.pack("<256H", *accumulate((len(t) + 1 for t in tokens[:-1]), initial=0)),
    }
    data, places = b"", []
    for name in LAYOUTS[layout].split():
        data += bytes(-len(data) % (8 if "base" in LAYOUTS[layout] else 4))
        if name == "offsets" and "base" not in LAYOUTS[layout]:
            offsets = [s.address - (TABLE + len(data) + 4 * i) for i, s in enumerate(symbols)]
            parts[name] = struct.pack(f"<{len(offsets)}i", *offsets)
        places.append(range(len(data), len(data) + len(parts[name])))
        data += parts[name]
    return data, places


def fullest(layout):
    return PER_CPU + CODE if "base" in LAYOUTS[layout] else CODE


def reader(data):
    def read(address, size):
        before = min(max(TABLE - address, 0), size)
        start = max(address - TABLE, 0)
        return (bytes(before) + data[start : start + size - before]).ljust(size, b"\0")

    return read


def decode(data):
    return kallsyms.decode(reader(data), TABLE + data.index(DIGITS)).symbols


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_recognised(layout):
    for symbols in (fullest(layout), CODE, CODE[:1280], CODE[:1281]):
        found = decode(build(layout, symbols)[0])
        assert (list(found), found.slide) == (symbols, SLIDE)


def test_symbols_are_found_by_name_and_address():
    symbols = decode(build("6.4", PER_CPU + CODE)[0])
    assert symbols["function_1"] == TEXT + 16
    assert symbols.lookup(TEXT + 3) == (CODE[0], 3)
    assert symbols.lookup(TEXT + 37) == (Symbol("function_2", TEXT + 32, "t"), 5)
    assert [symbols.lookup(at) for at in (0x1FB80, TEXT - 1, CODE[-1].address + 1)] == [None] * 3
    assert [symbols.unslid(name) for name in ("_text", "current_task")] == [LINKED_TEXT, 0x1FB80]
    assert "absent" not in symbols
    with pytest.raises(UnsupportedKernelError, match="no symbol `absent`"):
        symbols["absent"]


def test_a_stock_kernels_symbols_agree_with_its_table_of_exports(stock):
    elf, symbols = ELFFile(io.BytesIO(stock.image.elf)), stock.profile.symbols
    section, exports = elf.get_section_by_name("__ksymtab"), set()
    for number, (value, name, _) in enumerate(struct.iter_unpack("<iii", section.data())):
        at = section["sh_addr"] + 12 * number
        text = stock.image.read(at + 4 + name, 128).partition(b"\0")[0].decode()
        exports.add((text, at + value))
    # A per-CPU variable's entry holds only the low bits of its distance.
    ours = {(symbol.name, symbol.address % 2**32) for symbol in symbols}
    assert len(exports) > 4000
    assert {(name, address % 2**32) for name, address in exports} <= ours
    assert symbols["__start_BTF"] == elf.get_section_by_name(".BTF")["sh_addr"]


@pytest.mark.parametrize(
    ("more", "entry", "complaint"),
    [
        ([], TEXT, "CONFIG_KALLSYMS_ALL"),
        ([Symbol("init_task", TABLE, "D")], TEXT, "CONFIG_DEBUG_INFO_BTF"),
        ([], TEXT + 1, "system calls do not enter where it says"),
    ],
)
def test_an_unsupported_kernel_is_told_what_it_lacks(more, entry, complaint):
    data, _ = build("6.2", CODE + more)
    with pytest.raises(UnsupportedKernelError, match=complaint):
        extract(reader(data), [TABLE + data.index(DIGITS)], entry)


def test_a_kernel_without_a_table_says_so():
    with pytest.raises(UnsupportedKernelError, match=r"with CONFIG_KALLSYMS$"):
        extract(reader(b""), [])


def test_an_address_that_only_the_slide_takes_past_the_end_is_refused():
    data, _ = build("6.2", fullest("6.2"))
    spoilt = b"\0" + data[1:5224] + b"\x00\xaf\xff\xff" + data[5228:]
    with pytest.raises(KallsymsError, match="outside the kernel"):
        kallsyms.decode(reader(spoilt), TABLE + data.index(DIGITS))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_damaged_table_gives_sane_symbols_or_our_error(layout):
    data, places = build(layout, fullest(layout))

    @settings(max_examples=60, deadline=None)
    @given(damaged(data, places))
    def check(spoilt):
        try:
            symbols = list(kallsyms.decode(reader(spoilt), TABLE + data.index(DIGITS)).symbols)
        except KallsymsError:
            return
        assert all(s.name.isprintable() and 0 <= s.address < 2**64 for s in symbols)

    check()
