"""Turns schema.toml into the C++ events, the Python reader's table, or the manual's table.

Usage: generate.py SCHEMA TARGET. The target's suffix (.hpp, .json or .md) says what to make.
It runs before any Python package is installed, so it uses the standard library alone.
"""

import json
import re
import sys
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple


class Kind(NamedTuple):
    cpp_type: str
    writer: str  # a function in fields.hpp
    bounded: bool = False


KINDS = {
    "number": Kind("uint64_t", "put_number"),
    "address": Kind("uint64_t", "put_number"),
    "page": Kind("uint64_t", "put_page"),
    "duration": Kind("uint64_t", "put_duration"),
    "flag": Kind("bool", "put_flag"),
    "text": Kind("std::string_view", "put_text", bounded=True),
    "words": Kind("std::string_view", "put_text", bounded=True),
    "strings": Kind("std::string_view", "put_text", bounded=True),
    "numbers": Kind("std::span<const uint64_t>", "put_numbers", bounded=True),
    "bytes": Kind("std::span<const uint8_t>", "put_bytes", bounded=True),
    "values": Kind("std::span<const uint8_t>", "put_bytes", bounded=True),
    "choice": Kind("", "put_choice"),
    "rows": Kind("std::span<const uint8_t>", "put_bytes", bounded=True),
    "counts": Kind("std::span<const Named>", "put_named", bounded=True),
    "registers": Kind("std::span<const Named>", "put_named", bounded=True),
    "backtrace": Kind("std::span<const uint64_t>", "put_numbers", bounded=True),
}
PRIORITIES = ("bulk", "process", "vital")
SEVERITIES = ("low", "medium", "high", "critical")
READERS_FIELDS = ("boot", "seq", "time", "wall", "cpu", "type", "severity")
TABLE_HEAD = "| Id | `type` | Priority | Fields | Meaning |\n|---|---|---|---|---|\n"


class SchemaError(Exception):
    pass


@dataclass
class Field:
    name: str
    kind: str
    max: int | None = None
    optional: bool = False
    columns: list["Field"] | None = None
    names: list[str] | None = None

    @classmethod
    def parse(cls, entry: dict[str, Any]) -> "Field":
        columns = [cls.parse(column) for column in entry.pop("columns", [])]
        return cls(**entry, columns=columns or None)

    def __post_init__(self) -> None:
        if (self.kind == "choice") != bool(self.names):
            raise SchemaError(f"`{self.name}`: a choice has `names`, and no other")
        if (self.kind == "rows") != bool(self.columns):
            raise SchemaError(f"`{self.name}`: rows have `columns`, and no others")
        if self.name in READERS_FIELDS:
            raise SchemaError(f"the reader sets `{self.name}`: give the field another name")
        if self.kind not in KINDS:
            raise SchemaError(f"the kind of `{self.name}` must be one of {', '.join(KINDS)}")
        if KINDS[self.kind].bounded != (self.max is not None):
            raise SchemaError(f"`{self.name}`: text, bytes and lists have a `max`, and no others")


@dataclass
class Event:
    name: str
    id: int
    priority: str
    doc: str
    fields: list[Field]
    severity: str | None = None
    severity_if: str | None = None

    def __post_init__(self) -> None:
        if self.id < 1:
            raise SchemaError("ids start at 1")
        if self.priority not in PRIORITIES:
            raise SchemaError(f"the priority must be one of {', '.join(PRIORITIES)}")
        if self.severity not in (None, *SEVERITIES):
            raise SchemaError(f"the severity must be one of {', '.join(SEVERITIES)}")
        if self.severity_if not in (None, *(field.name for field in self.fields)):
            raise SchemaError("`severity_if` must name one of the fields")


@dataclass
class Schema:
    version: int
    events: list[Event]


def load(path: Path) -> Schema:
    document = tomllib.loads(path.read_text(encoding="utf-8"))
    events: dict[int, Event] = {}
    for name, entry in document["events"].items():
        try:
            fields = [Field.parse(field) for field in entry.pop("fields", [])]
            event = Event(name, fields=fields, **entry)
            if events.setdefault(event.id, event) is not event:
                raise SchemaError(f"id {event.id} belongs to {events[event.id].name}")
        except (SchemaError, TypeError) as error:
            raise SchemaError(f"{name}: {error}") from error
    return Schema(document["version"], list(events.values()))


def cpp_name(name: str) -> str:
    return "".join(word.capitalize() for word in re.split(r"[._]", name))


def cpp_fields(fields: list[Field]) -> str:
    types = members = writes = ""
    for field in fields:
        kind = KINDS[field.kind]
        bound = f", {field.max}" if kind.bounded else ""
        name = cpp_name(field.name)
        members += f"{kind.cpp_type or name} {field.name}{{}}; // {field.kind}{bound}\n"
        write = f"{kind.writer}(sink, this->{field.name}{bound});"
        if field is fields[-1] and field.optional and field.kind == "flag":
            write = (
                f"if (this->{field.name}) {{ {write} }}"  # A reader expects events to end early.
            )
        writes += f"    {write}\n"
        if field.names:
            enumerators = ", ".join(field.names).replace("-", "_")
            types += f"enum class {name} : uint8_t {{ {enumerators} }};\n\n"
        if field.columns:
            types += f"struct {name} {{\n{cpp_fields(field.columns)}}};\n"
            types += f"using {name}Rows = Rows<{name}{bound}>;\n\n"
    body = f"""\
{types}{members}
template <class Sink>
constexpr void write([[maybe_unused]] Sink& sink) const {{
{writes}}}
"""
    return indent(body, "    ")


def cpp_struct(event: Event) -> str:
    return f"""\
// {event.doc}
struct {cpp_name(event.name)} {{
    static constexpr uint32_t type_id = {event.id};
    static constexpr Priority drop_priority = Priority::{event.priority};

{cpp_fields(event.fields)}}};

"""


def cpp_header(schema: Schema) -> str:
    return f"""\
// Generated from eventlog/schema.toml. Do not edit.
#pragma once

#include "eventlog/fields.hpp"

namespace uw::eventlog {{

inline constexpr uint32_t format_version = {schema.version};

{"".join(map(cpp_struct, schema.events))}}} // namespace uw::eventlog
"""


def table_fields(fields: list[Field]) -> str:
    return ", ".join(
        f"`{field.name}` {field.kind}"
        + (f"({field.max})" if field.max else "")
        + (f" of {'/'.join(field.names)}" if field.names else "")
        + (f" of [{table_fields(field.columns)}]" if field.columns else "")
        for field in fields
    )


def table_row(event: Event) -> str:
    fields = table_fields(event.fields)
    meaning = event.doc
    if event.severity:
        condition = f" if `{event.severity_if}` is not 0" if event.severity_if else ""
        meaning += f" Severity `{event.severity}`{condition}."
    return f"| {event.id} | `{event.name}` | {event.priority} | {fields} | {meaning} |\n"


def with_table(page: str, head: str, rows: Iterable[str]) -> str:
    """The page, with the rows of one table brought up to date."""
    return re.sub(re.escape(head) + r"(\|.*\n)*", lambda _: head + "".join(rows), page)


def main(arguments: Sequence[str]) -> None:
    source, target = map(Path, arguments)
    try:
        schema = load(source)
    except (SchemaError, tomllib.TOMLDecodeError) as error:
        sys.exit(f"{source}: {error}")
    if target.suffix == ".hpp":
        text = cpp_header(schema)
    elif target.suffix == ".json":
        text = json.dumps(asdict(schema), indent=1)
    else:
        page = target.read_text(encoding="utf-8")
        text = with_table(page, TABLE_HEAD, map(table_row, schema.events))
    target.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
