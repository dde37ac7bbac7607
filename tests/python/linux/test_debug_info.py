"""The DWARF reader against GDB, which reads the same files and runs the sample."""

import json
import re
import struct
import subprocess
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.boot.debug_package import vmlinux_with_dwarf
from tests.python.linux.damage import damaged
from underwatch.emulator import parts
from underwatch.linux.debug_info import DebugInfo, DebugInfoError
from underwatch.linux.vmlinuz import read_vmlinuz

SAMPLE = Path(__file__).parent / "samples/scopes.c"
LINES = SAMPLE.read_text().splitlines()
GLOBALS = ["total", "sink", "corners", "environ"]
BUILDS = [f"{level} -gdwarf-{version}" for level in ("-O0", "-O2") for version in (4, 5)]
BUILDS += ["-O2 -gdwarf-5 -fno-asynchronous-unwind-tables -ffunction-sections"]  # As a kernel.
SLIDE = 0x1E00_0000
MASK = (1 << 64) - 1

# Runs in GDB. For each line, the locations of `break`, unless that moves to another line.
BREAKS = """
result = {line: [] for line in LINES}
for line in LINES:
    try:
        if gdb.decode_line(f"{FILE}:{line}")[1][0].line == line:
            result[line] = [at.address for at in gdb.Breakpoint(f"{FILE}:{line}").locations]
    except gdb.error:  # Past the last line with code.
        pass
"""

# Runs in GDB. At each stop, the registers, the memory and every variable in scope.
STOPS = """
def describe(symbol, frame):
    try:
        value = symbol.value(frame)
        kind = value.type.strip_typedefs()
        if kind.code in (gdb.TYPE_CODE_ARRAY, gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
            return None if value.address is None else int(value.address)
        return None if value.is_optimized_out else int(value)
    except gdb.error:  # Such as a place on the stack before the prologue has made it.
        return None

def snapshot():
    frame = gdb.selected_frame()
    block, variables = gdb.block_for_pc(frame.pc()), {}
    while not block.is_static:
        for symbol in block:
            if symbol.is_variable or symbol.is_argument or symbol.is_constant:
                variables.setdefault(symbol.name, describe(symbol, frame))
        block = block.superblock
    names = "rax rbx rcx rdx rsi rdi rbp rsp rip r8 r9 r10 r11 r12 r13 r14 r15".split()
    regs = {name: int(frame.read_register(name)) % 2**64 for name in names}
    data, end = (int(gdb.parse_and_eval(f"(long)&{name}")) for name in ("__data_start", "_end"))
    areas = {regs["rsp"] - 128: 1024, data: end - data}
    read = gdb.selected_inferior().read_memory
    memory = [(at, bytes(read(at, size)).hex()) for at, size in areas.items()]
    others = {name: describe(gdb.lookup_symbol(name)[0], frame) for name in GLOBALS}
    return dict(regs=regs, memory=memory, locals=variables, globals=others)

gdb.execute("starti")
mappings = gdb.execute("info proc mappings", to_string=True)
slide = int(next(row for row in mappings.splitlines() if PROGRAM in row).split()[0], 16)
for address in ADDRESSES:
    gdb.Breakpoint(f"*{address + slide}")
result = dict(slide=slide, stops=[], environ=int(gdb.parse_and_eval("(long)&environ")))
gdb.execute("continue")
while gdb.selected_inferior().pid:
    result["stops"].append(snapshot())
    gdb.execute("continue")
"""

FORMATS = {
    "int": "i",
    "long int": "q",
    "long unsigned int": "Q",
    "size_t": "Q",
    "unsigned int": "I",
    "enum colour": "I",
}


def ask_gdb(program, script, **constants):
    lines = ["import json", *(f"{name} = {value!r}" for name, value in constants.items()), script]
    code = "\n".join([*lines, "print('\\nRESULT', json.dumps(result))"])
    command = ["gdb", "-nx", "-batch", "-ex", f"python exec({code!r})", program]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    found = re.search(r"^RESULT (.*)", done.stdout, re.MULTILINE)
    assert found, done.stderr
    return json.loads(found[1])


def gdb_addresses(program, file, lines):
    found = ask_gdb(program, BREAKS, FILE=file, LINES=list(lines))
    return {int(line): sorted(addresses) for line, addresses in found.items()}


def evaluate(expression, stop, symbols):
    """As the probe language would, but a struct stands for its address, and a fault for None."""

    class Pointer(int):
        def __getitem__(self, index):
            if self.target.startswith(("struct ", "union ")) and "*" not in self.target:
                return int(self)
            layout = "Q" if self.target.endswith("*") else FORMATS[self.target]
            for start, data in stop["memory"]:
                if 0 <= self - start < len(data) // 2:
                    return struct.unpack_from(layout, bytes.fromhex(data), self - start)[0]
            return None

    def cast(name, value):
        if not name.endswith(" *"):
            return struct.unpack_from(FORMATS[name], struct.pack("Q", value & MASK))[0]
        pointer = Pointer(value & MASK)
        pointer.target = name.removesuffix(" *")
        return pointer

    regs = SimpleNamespace(**stop["regs"])
    return eval(expression, {"regs": regs, "cast": cast, "symbol": symbols.__getitem__})


def line_of(mark):
    return next(number for number, text in enumerate(LINES, 1) if text.endswith(mark))


def at(info, mark):
    return info.addresses(SAMPLE.name, line_of(mark))[0]


def addresses_or_none(info, file, line):
    try:
        return info.addresses(file, line)
    except DebugInfoError:
        return []


def build(folder, flags, *sources):
    command = ["gcc", "-pie", "-fpie", *flags.split(), *(sources or [SAMPLE]), "-o", "program"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "program"


@pytest.fixture(scope="module", params=BUILDS)
def program(request, tmp_path_factory):
    return build(tmp_path_factory.mktemp("dwarf"), request.param)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return build(tmp_path_factory.mktemp("dwarf"), "-O0 -g")


@pytest.fixture(scope="module")
def optimised(tmp_path_factory):
    return build(tmp_path_factory.mktemp("dwarf"), "-O2 -g")


def test_every_line_is_where_gdb_breaks(program):
    info = DebugInfo(program)
    expected = gdb_addresses(program, SAMPLE.name, range(1, len(LINES) + 1))
    assert len(expected[line_of("// inlined")]) == 2
    for line, addresses in expected.items():
        found = addresses_or_none(info, SAMPLE.name, line)
        # GDB stops again in each further block that the line reaches into, as a `for` does.
        assert found[:1] == addresses[:1], line
        assert set(found) <= set(addresses), line
    for mark in "inlined", "types", "arithmetic", "shadowed", "lost":
        line = line_of(f"// {mark}")
        assert info.addresses(SAMPLE.name, line) == expected[line]


def test_every_variable_at_every_line_has_the_value_that_gdb_prints(program):
    linked = DebugInfo(program)
    lines = range(1, len(LINES) + 1)
    places = sorted({pc for line in lines for pc in addresses_or_none(linked, SAMPLE.name, line)})
    run = ask_gdb(program, STOPS, PROGRAM=str(program), ADDRESSES=places, GLOBALS=GLOBALS)
    info, symbols, read = DebugInfo(program, run["slide"]), {"environ": run["environ"]}, set()
    for stop in run["stops"]:
        pc = stop["regs"]["rip"]
        assert set(info.names(pc)) == set(stop["locals"])
        for name, value in stop["globals"].items():
            assert evaluate(info.variable(name, pc), stop, symbols) == value, name
        for name, value in stop["locals"].items():
            try:
                expression, refusal = info.local(pc, name), ""
            except DebugInfoError as error:
                expression, refusal = None, str(error)
            if expression is None:
                assert value is None or re.search("caller|pieces", refusal), refusal
            else:
                assert evaluate(expression, stop, symbols) == value, (hex(pc), name, expression)
                read |= set() if value is None else {name}
    assert read >= {"text", "shorts", "copy", "word", "names", "five", "negative", "calls", "wide"}
    assert read >= {"sum", "product", "halved", "mixed", "opposite", "gap", "doubled", "depth"}


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("point", 'cast("struct point * *", _)[0]'),
        ("count", 'cast("size_t *", _)[0]'),
        ("colour", 'cast("enum colour *", _)[0]'),
        ("call", 'cast("void * *", _)[0]'),
        ("text", 'cast("char *", _)'),
        ("shorts", 'cast("short int *", _)'),
        ("copy", 'cast("struct point *", _)[0]'),
        ("word", 'cast("union word *", _)[0]'),
        ("names", 'cast("char * *", _)'),
        ("unnamed", 'cast("void * *", _)[0]'),
    ],
)
def test_types_are_spelt_as_in_btf(plain, name, form):
    info = DebugInfo(plain)
    assert re.sub(r"regs\.rbp - \d+", "_", info.local(at(info, "// types"), name)) == form


def test_registers_and_constants_are_cast(optimised):
    info = DebugInfo(optimised)
    assert info.local(at(info, "// arithmetic"), "seed") == 'cast("long int", regs.rdi)'
    assert info.local(at(info, "// types"), "five") == 'cast("int", 5)'


def test_names_go_from_the_innermost_scope_outwards(plain):
    info = DebugInfo(plain)
    assert info.names(at(info, "// shadowed")) == ["depth", "step", "result"]
    assert info.names(at(info, "// inlined"))[-2:] == ["depth", "result"]


def test_a_line_sees_past_the_function_that_is_inlined_at_its_address(optimised):
    info, line = DebugInfo(optimised), line_of("return result + twice(result);")
    (pc,) = info.addresses(SAMPLE.name, line)
    assert "doubled" in info.names(pc)
    assert info.names(pc, line) == ["depth", "result"]
    assert info.local(pc, "doubled", line) is None
    assert info.local(pc, "result", line) == info.local(pc, "result")


def test_what_is_not_there_is_none(plain):
    info = DebugInfo(plain)
    pc = at(info, "// types")
    assert info.local(pc, "total") is None
    assert info.variable("text", pc) is None
    assert (info.names(1), info.local(1, "text"), info.variable("total", 1)) == ([], None, None)


def test_a_declared_variable_is_found_by_its_symbol(plain):
    info = DebugInfo(plain)
    expression = info.variable("environ", at(info, "// types"))
    assert expression == 'cast("char * * *", symbol("environ"))[0]'


def test_what_cannot_be_read_says_why(optimised):
    info = DebugInfo(optimised)
    with pytest.raises(DebugInfoError, match="`early` is known only to the caller"):
        info.local(at(info, "// lost"), "early")
    with pytest.raises(DebugInfoError, match="`split` is in pieces"):
        info.local(at(info, "// lost"), "split")
    with pytest.raises(DebugInfoError, match="`result` is optimised out"):
        info.local(at(info, "blocks(int depth) {"), "result")
    with pytest.raises(DebugInfoError, match="`nameless` has a type without a name"):
        info.variable("nameless", at(info, "// lost"))


def test_a_wrong_file_or_line_gets_a_suggestion(plain):
    info, line = DebugInfo(plain), line_of("long consume(long value) {")
    assert info.addresses("samples/scopes.c", line) == info.addresses(str(SAMPLE), line)
    for file in "scope.c", "copes.c":
        with pytest.raises(DebugInfoError, match=r"did you mean scopes\.c"):
            info.addresses(file, line)
    with pytest.raises(DebugInfoError, match=f"has no code: try line {line}$"):
        info.addresses("scopes.c", 1)
    with pytest.raises(DebugInfoError, match="an earlier line"):
        info.addresses("scopes.c", 10_000)


def test_a_whole_name_wins_and_an_ambiguous_one_lists_the_candidates(tmp_path):
    sources = {"kernel/signal.c": "main", "arch/kernel/signal.c": "other"}
    for name, function in sources.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"int {function}(void) {{ return 0; }}\n")
    info = DebugInfo(build(tmp_path, "-g", *sources))
    assert len({pc for name in sources for pc in info.addresses(name, 1)}) == 2
    with pytest.raises(DebugInfoError, match=r"one of arch/kernel/signal\.c, kernel/signal\.c"):
        info.addresses("signal.c", 1)


@pytest.mark.parametrize(("option", "expected"), [("0x0123abcd", "0123abcd"), ("none", "")])
def test_the_build_id_is_the_linkers(tmp_path, option, expected):
    assert DebugInfo(build(tmp_path, f"-g -Wl,--build-id={option}")).build_id == expected


def test_unusable_files_are_refused(plain, tmp_path):
    (tmp_path / "cut").write_bytes(plain.read_bytes()[:-3000])
    (tmp_path / "empty").touch()
    for path, cause in [
        (tmp_path / "absent", "no readable file"),
        (tmp_path, "no readable file"),
        (tmp_path / "empty", "no ELF file"),
        (SAMPLE, "no ELF file"),
        (tmp_path / "cut", "cut short"),
        (build(tmp_path, "-O2"), "no DWARF"),
    ]:
        with pytest.raises(DebugInfoError, match=cause):
            DebugInfo(path)
    with pytest.raises(DebugInfoError, match="no linked x86-64 program"):
        DebugInfo(build(tmp_path, "-g -c"))


def test_a_closed_file_says_so(plain):
    info = DebugInfo(plain)
    info.close()
    with pytest.raises(DebugInfoError, match="closed"):
        info.names(0)


@settings(max_examples=60, deadline=None)
@given(data=st.data())
def test_damage_gives_no_other_error(optimised, data):
    with optimised.open("rb") as file:
        sections = [s for s in ELFFile(file).iter_sections() if re.search("debug|frame", s.name)]
    places = [range(s["sh_offset"], s["sh_offset"] + s["sh_size"]) for s in sections]
    path = optimised.with_name("damaged")
    path.write_bytes(data.draw(damaged(optimised.read_bytes(), places)))
    with suppress(DebugInfoError):
        info = DebugInfo(path)
        pc = at(info, "// types")
        for name in info.names(pc):
            with suppress(DebugInfoError):
                info.local(pc, name)
        info.variable("total", pc)


@pytest.fixture(scope="module", params=parts.STOCK_KERNELS)
def kernel(request):
    path = vmlinux_with_dwarf(request.param)
    symbols = read_vmlinuz(parts.kernel(request.param, print).image).symbols.slid(SLIDE)
    return SimpleNamespace(path=path, info=DebugInfo(path, SLIDE), symbols=symbols)


@pytest.mark.full
@pytest.mark.parametrize(
    ("file", "function"), [("fs/read_write.c", "vfs_read"), ("fs/namei.c", "do_filp_open")]
)
def test_a_kernels_lines_are_where_gdb_breaks(kernel, file, function):
    first = ask_gdb(kernel.path, f"result = gdb.lookup_global_symbol({function!r}).line")
    expected = gdb_addresses(kernel.path, file, range(first, first + 16))
    # GDB 13 forgets a statement if code from another file starts at the same address.
    expected = {line: addresses for line, addresses in expected.items() if addresses}
    assert len(expected) >= 5
    for line, addresses in expected.items():
        found = [pc - SLIDE for pc in kernel.info.addresses(file, line)]
        assert found[0] == addresses[0], line
        assert set(found) <= set(addresses), line


@pytest.mark.full
def test_a_kernels_variables_slide_unless_they_are_per_cpu(kernel):
    info, symbols = kernel.info, kernel.symbols
    assert info.local(symbols["vfs_read"], "file") == 'cast("struct file *", regs.rdi)'
    for name in "total_forks", "process_counts":
        expression = info.variable(name, symbols["kernel_clone"])
        assert expression == f'cast("long unsigned int *", {symbols[name]:#x})[0]'
    expression = info.variable("init_task", symbols["kernel_clone"])
    assert expression == 'cast("struct task_struct *", symbol("init_task"))[0]'
    notes = subprocess.run(["readelf", "-n", kernel.path], capture_output=True, text=True).stdout
    assert f"Build ID: {info.build_id}\n" in notes
