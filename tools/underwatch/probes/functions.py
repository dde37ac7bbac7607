"""The functions that an expression may call."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from underwatch.linux.symbols import KERNEL_MAP
from underwatch.orders.table import enumeration
from underwatch.probes.c_types import UNSIGNED, CType
from underwatch.probes.errors import ProbeError
from underwatch.probes.terms import Term, constant
from underwatch.programs import Label, Variable
from underwatch.text import suggest

if TYPE_CHECKING:
    from underwatch.probes.compiler import Compiler

FOLDER_DEPTH = 32
SHOWN_ONLY = ("path", "bytes", "code", "ip", "compartment")
_TREE_DEPTH = 20  # Of the kernel's red-black tree of modules' parts, which then holds a thousand.
_DETAILS = 6
_TABLE_METHODS = {"add": "note", "remove": "forget"}


def call(compiler: "Compiler", node: ast.Call, to: Variable) -> Term:
    match node.func:
        case ast.Attribute(value=owner, attr=name) if table := compiler.table(owner):
            if name not in _TABLE_METHODS:
                raise ProbeError(f"a table cannot `{name}`: {suggest(name, _TABLE_METHODS)}")
            return compiler.use_table(_TABLE_METHODS[name], table, node.args, to)
        case ast.Name(id=name) if name in _FUNCTIONS:
            check_arguments(_FUNCTIONS[name], name, node)
            return _FUNCTIONS[name](compiler, to, *node.args)
        case ast.Name(id=name) if name in SHOWN_ONLY:
            raise ProbeError(f"{name}() can only be shown: test it in a callback")
    name = ast.unparse(node.func)
    remedy = suggest(name, [*_FUNCTIONS, *SHOWN_ONLY], "a callback can call the kernel's own")
    raise ProbeError(f"there is no function `{name}`: {remedy}")


def check_arguments(function: Callable[..., object], name: str, node: ast.Call) -> None:
    """For one that takes a compiler and a variable first."""
    signature = inspect.signature(function)
    try:
        if node.keywords:
            raise TypeError
        signature.bind(None, None, *node.args)
    except TypeError:
        wanted = [p for p in [*signature.parameters.values()][2:] if p.default is p.empty]
        usage = ", ".join(parameter.name.upper() for parameter in wanted)
        raise ProbeError(f"{name}() has the wrong arguments: write {name}({usage})") from None


def _literal(node: ast.expr) -> str:
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        raise ProbeError(f"`{ast.unparse(node)}` must be a name in quotes: add them")
    return node.value


def _type(compiler: "Compiler", name: ast.expr, pointers: ast.expr | None = None) -> CType:
    """A number is an id in BTF."""
    match name, pointers:
        case ast.Constant(value=int(id)), ast.Constant(value=int(count)):
            return compiler.types.of(id, count)
        case ast.Constant(value=int(id)), None:
            return compiler.types.of(id)
    return compiler.types.parse(_literal(name))


def _cast(
    compiler: "Compiler",
    to: Variable,
    type: ast.expr,
    value: ast.expr,
    more: ast.expr | None = None,
) -> Term:
    return compiler.convert(compiler.term(value, to), _type(compiler, type, more), to)


def _at(compiler: "Compiler", to: Variable, type: ast.expr, address: ast.expr) -> Term:
    compiler.value(address, to)
    return Term(_type(compiler, type), "memory")


def _symbol(compiler: "Compiler", to: Variable, name: ast.expr) -> Term:
    return Term(UNSIGNED, "constant", compiler.scope.catalogue.address(_literal(name)), format="x")


def _variable(
    compiler: "Compiler", to: Variable, name: ast.expr, type: ast.expr, more: ast.expr | None = None
) -> Term:
    address = compiler.scope.catalogue.address(_literal(name))
    base = compiler.expand(compiler.scope.cpu_base, to) if address < KERNEL_MAP else constant(0)
    compiler.load(base, to)
    return Term(_type(compiler, type, more), "memory", address)


def _address_of(compiler: "Compiler", to: Variable, value: ast.expr) -> Term:
    term = compiler.term(value, to)
    if term.kind != "memory" or term.bits:
        raise ProbeError(f"`{ast.unparse(value)}` has no address: name something in memory")
    return Term(term.type.pointer(), "value", term.offset)


def _sizeof(compiler: "Compiler", to: Variable, type: ast.expr) -> Term:
    return constant(compiler.types.size(_type(compiler, type)))


def _container_of(
    compiler: "Compiler", to: Variable, pointer: ast.expr, type: ast.expr, member: ast.expr
) -> Term:
    inner = Term(_type(compiler, type), "memory")
    for name in _literal(member).split("."):
        if not inner.type.is_compound:
            raise ProbeError(f"a `{inner.type}` holds no `{name}`: name a struct's own member")
        inner = compiler.member(inner, name, to)
    compiler.value(pointer, to)
    return Term(_type(compiler, type).pointer(), "value", -inner.offset)


def _detail(compiler: "Compiler", to: Variable, number: ast.expr) -> Term:
    position = compiler.term(number, to)
    if position.kind != "constant" or position.offset >= _DETAILS:
        raise ProbeError("a hit has six details: give 0 to 5")
    if compiler.scope.registers is not None:
        return Term(UNSIGNED, "constant", compiler.scope.details[position.offset])
    compiler.program.emit("get_detail", to, 0, position.offset)
    return Term(UNSIGNED)


def _formatted(format: str) -> Callable[..., Term]:
    def function(compiler: "Compiler", to: Variable, value: ast.expr) -> Term:
        return replace(compiler.term(value, to), format=format)

    return function


def _bool(compiler: "Compiler", to: Variable, value: ast.expr) -> Term:
    return replace(compiler.expand(f"not not ({ast.unparse(value)})", to), format="f")


def _choice(compiler: "Compiler", to: Variable, value: ast.expr, *names: ast.expr) -> Term:
    words = [_literal(name) for name in names]
    if len(words) < 2 or any(set(word) & set("|,:") for word in words):
        raise ProbeError("a choice has two or more plain words: give one for each number from 0")
    return replace(compiler.term(value, to), format="|".join(words))


def _port(compiler: "Compiler", to: Variable, value: ast.expr) -> Term:
    text = ast.unparse(value)
    return compiler.expand(f"({text}) >> 8 & 0xFF | (({text}) & 0xFF) << 8", to)


def load_dentry(compiler: "Compiler", node: ast.expr, to: Variable) -> None:
    if str(type := compiler.value(node, to)) != "struct dentry *":
        raise ProbeError(f"a `{type}` is no dentry: give one, such as file.f_path.dentry")


def _within(compiler: "Compiler", to: Variable, dentry: ast.expr, table: ast.expr) -> Term:
    """All bits that the table has for the file and its folders, by inode number and device."""
    if not (known := compiler.table(table)) or compiler.scope.registers is not None:
        raise ProbeError(f"`{ast.unparse(table)}` is no table of this probe's: make it first")
    program, done = compiler.program, Label()
    here, parent, device = (compiler.above(to, steps) for steps in (1, 2, 3))
    load_dentry(compiler, dentry, here)
    program.set(0, to=to)
    program.field(program.field(here, "dentry", "d_sb"), "super_block", "s_dev", device)
    for level in range(FOLDER_DEPTH + 1):
        inode, no_file = program.field(here, "dentry", "d_inode"), Label()
        if level == 0:
            program.skip_if_equal(inode, program.zero, no_file)
        program.emit("look_up", program.field(inode, "inode", "i_ino"), device, known.number)
        program.emit("skip_if_missing", program.scratch, program.scratch, no_file)
        program.emit("bit_or", to, program.scratch)
        program.place(no_file)
        program.skip_if_equal(program.field(here, "dentry", "d_parent", parent), here, done)
        here, parent = parent, here
    program.place(done)
    return Term(UNSIGNED)


def _module_at(compiler: "Compiler", to: Variable, address: ast.expr) -> Term:
    """As the kernel's `__module_address`. It is missing outside any module."""
    program, types = compiler.program, compiler.types.btf
    part = "module_memory" if "module_memory" in types else "module_layout"
    node_at = types.offset(part, "mtn.node")
    node, distance, size = (compiler.above(to, steps) for steps in (1, 2, 3))
    found, none = Label(), Label()
    compiler.value(address, to)
    tree = compiler.scope.catalogue.address("mod_tree") + types.offset("mod_tree_root", "root.tree")
    program.load(program.zero, tree, to=node)
    for _ in range(_TREE_DEPTH):
        left = Label()
        base = program.load(node, types.offset(part, "base") - node_at, to=program.scratch)
        program.load(node, types.offset(part, "size") - node_at, 4, to=size)
        program.difference(program.add(to, 0, to=distance), base)
        program.emit("skip_if_below", distance, size, found)
        program.emit("skip_if_below", to, base, left)
        step = types.offset("rb_node", "rb_right") - types.offset("rb_node", "rb_left")
        program.add(node, step, to=node)
        program.place(left)
        program.field(node, "rb_node", "rb_left", node)
    program.load(program.set(1 << 63, to=to), to=to)  # No address, so that it is missing.
    program.skip(none)
    program.place(found)
    program.load(node, types.offset(part, "mtn.mod") - node_at, to=to)
    program.place(none)
    return Term(compiler.types.parse("struct module *"))


def _consult(
    compiler: "Compiler", to: Variable, query: ast.expr, a: ast.expr, b: ast.expr | None = None
) -> Term:
    if (name := _literal(query)) not in (known := enumeration("query")):
        raise ProbeError(f"there is no query `{name}`: {suggest(name, known)}")
    if compiler.scope.registers is not None:
        raise ProbeError("only the hypervisor consults a service: do so in the probe's condition")
    compiler.value(a, to)
    second = compiler.above(to) if b else compiler.program.zero
    if b:
        compiler.value(b, second)
    compiler.program.emit("consult", to, second, known.index(name))
    return Term(UNSIGNED)


_FUNCTIONS: dict[str, Callable[..., Term]] = {
    "cast": _cast,
    "at": _at,
    "symbol": _symbol,
    "variable": _variable,
    "address_of": _address_of,
    "container_of": _container_of,
    "sizeof": _sizeof,
    "detail": _detail,
    "hex": _formatted("x"),
    "text": _formatted("s"),
    "bool": _bool,
    "choice": _choice,
    "port": _port,
    "within": _within,
    "module_at": _module_at,
    "consult": _consult,
}
