"""Compiles what a probe shows. Each function puts one value out, and gives its format."""

import ast
from collections.abc import Callable

from underwatch.linux.task_program import MAX_PATH
from underwatch.probes.compiler import Compiler
from underwatch.probes.errors import ProbeError
from underwatch.probes.functions import check_arguments, load_dentry
from underwatch.probes.terms import Term
from underwatch.programs import Label, Variable

MAX_TEXT = 256
MAX_BYTES = 1024
_LONGEST_INSTRUCTION = 15


def put(compiler: Compiler, node: ast.expr) -> str:
    to = compiler.first
    match node:
        case ast.Call(func=ast.Name(id=name)) if name in _FETCHES:
            check_arguments(_FETCHES[name], name, node)
            return _FETCHES[name](compiler, to, *node.args)
    return put_term(compiler, compiler.term(node, to))


def format_of(compiler: Compiler, term: Term) -> str:
    type = term.type
    if term.format:
        return term.format
    if compiler.types.is_text(type):
        return "s"
    if term.kind == "memory" and (type.is_array or type.is_compound):
        return "b"
    return "x" if type.pointers else "d" if type.is_signed else "u"


def put_term(compiler: Compiler, term: Term) -> str:
    program, to, format = compiler.program, compiler.first, format_of(compiler, term)
    size = compiler.types.size(term.type)
    if format in ("b", "i"):
        program.add(to, term.offset, to=to)
        program.put_bytes(to, program.set(size, to=program.scratch), MAX_BYTES)
    elif format == "s":
        compiler.load(term, to)
        program.put_string(to, min(size, MAX_TEXT) if term.type.is_array and size else MAX_TEXT)
    else:
        compiler.load(term, to)
        program.put_number(to)
    return format


def _bytes(compiler: Compiler, to: Variable, address: ast.expr, size: ast.expr) -> str:
    compiler.value(address, to)
    compiler.value(size, count := compiler.above(to))
    compiler.program.put_bytes(to, count, MAX_BYTES)
    return "b"


def _code(compiler: Compiler, to: Variable, address: ast.expr) -> str:
    _bytes(compiler, to, address, ast.copy_location(ast.Constant(_LONGEST_INSTRUCTION), address))
    return "c"


def _ip(compiler: Compiler, to: Variable, field: ast.expr) -> str:
    term = compiler.term(field, to)
    if term.kind != "memory" or compiler.types.size(term.type) not in (4, 16):
        raise ProbeError("an internet address is a member of 4 or 16 bytes: name one")
    return put_term(compiler, Term(term.type, "memory", term.offset, format="i"))


def _compartment(compiler: Compiler, to: Variable, thing: ast.expr) -> str:
    """The service puts the name out, unless it is off or the thing is missing."""
    program, is_missing, done = compiler.program, Label(), Label()
    compiler.load(
        compiler.expand(f'consult("put_name", consult("owner", {ast.unparse(thing)}))', to), to
    )
    program.emit("skip_if_missing", to, to, is_missing)
    program.skip(done)
    program.place(is_missing)
    program.put_number(to)
    program.place(done)
    return "s"


def _path(compiler: Compiler, to: Variable, file: ast.expr, child: ast.expr | None = None) -> str:
    """Of a file or a `struct path`, or of a dentry in that folder, or of a dentry alone."""
    program, term = compiler.program, compiler.term(file, to)
    dentry, root, size = (compiler.above(to, steps) for steps in (1, 2, 3))
    if term.type.base.name == "file":
        term = compiler.member(term, "f_path", to)
    if term.type.base.name not in ("path", "dentry"):
        raise ProbeError(f"a `{term.type}` has no path: give a file, a path or a dentry")
    if term.type.pointers:
        term = compiler.dereference(term, to)
    program.add(to, term.offset, to=to)
    program.put_bytes(to, program.zero, MAX_PATH)
    if term.type.base.name == "dentry":
        _prepend_within_file_system(compiler, to, dentry, size)
        return "p"
    if child:
        load_dentry(compiler, child, dentry)
    else:
        program.field(to, "path", "dentry", dentry)
    program.field(to, "path", "mnt", to)
    program.prepend_path(dentry, to, root, size, compiler.path_depth)
    return "p"


def _prepend_within_file_system(
    compiler: Compiler, here: Variable, parent: Variable, size: Variable
) -> None:
    program, done = compiler.program, Label()
    for _ in range(compiler.path_depth):
        program.skip_if_equal(program.field(here, "dentry", "d_parent", parent), here, done)
        program.prepend_name(here, size)
        here, parent = parent, here
    program.mark_truncated()
    program.place(done)


_FETCHES: dict[str, Callable[..., str]] = {
    "path": _path,
    "bytes": _bytes,
    "code": _code,
    "ip": _ip,
    "compartment": _compartment,
}
