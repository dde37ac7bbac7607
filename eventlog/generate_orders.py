"""Turns orders.toml into the C++ orders, or the manual's tables.

Usage: generate_orders.py ORDERS TARGET. The target's suffix (.hpp or .md) says what to make.
"""

import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

from generate import KINDS, cpp_name, with_table

ORDERS_HEAD = "| Id | Order | Takes | Gives | Meaning |\n|---|---|---|---|---|\n"
ENUMERATIONS_HEAD = "| Enumeration | Names |\n|---|---|\n"

Table = dict[str, Any]


def cpp_enumeration(name: str, members: list[str]) -> str:
    texts = ", ".join(f'"{member}"' for member in members)
    return f"""\
enum class {cpp_name(name)} : uint8_t {{ {", ".join(members)} }};

constexpr size_t count_of({cpp_name(name)} /*any*/) {{
    return {len(members)};
}}

constexpr std::string_view name_of({cpp_name(name)} value) {{
    return std::to_array<std::string_view>({{{texts}}})[static_cast<size_t>(value)];
}}

"""


def cpp_members(fields: list[Table]) -> str:
    text = ""
    for field in fields:
        kind = KINDS.get(field["kind"])
        text += f"{kind.cpp_type if kind else cpp_name(field['kind'])} {field['name']}{{}};\n"
        if "max" in field:
            text += f"static constexpr size_t max_{field['name']} = {field['max']};\n"
    return text


def cpp_arguments(field: Table) -> str:
    return f"this->{field['name']}" + (f", {field['max']}" if "max" in field else "")


def cpp_reply(name: str, fields: list[Table]) -> str:
    writers = [KINDS[f["kind"]].writer if f["kind"] in KINDS else "put_choice" for f in fields]
    writes = "".join(
        f"        {writer}(sink, {cpp_arguments(field)});\n"
        for writer, field in zip(writers, fields, strict=True)
    )
    return f"""
struct {name} {{
{indent(cpp_members(fields), "    ")}
    template <class Sink>
    constexpr void write(Sink& sink) const {{
{writes}    }}
}};
"""


def cpp_read(field: Table) -> str:
    read = f"reader.read({cpp_arguments(field)});"
    return f"if (!reader.at_end()) {{ {read} }}" if field.get("optional") else read


def cpp_order(name: str, order: Table) -> str:
    takes = order.get("takes", [])
    reads = "".join(f"        {cpp_read(field)}\n" for field in takes)
    replies = "".join(
        cpp_reply(struct, order[key])
        for key, struct in (("gives", "Answer"), ("parts", "Part"))
        if key in order
    )
    return f"""\
// {order["doc"]}
struct {cpp_name(name)} {{
    static constexpr uint64_t type_id = {order["id"]};

{indent(cpp_members(takes), "    ")}
    void read([[maybe_unused]] eventlog::FieldReader& reader) {{
{reads}    }}
{indent(replies, "    ")}}};

"""


def cpp_header(document: Table) -> str:
    orders = document["orders"]
    enumerations = "".join(cpp_enumeration(*item) for item in document["enumerations"].items())
    structs = "".join(cpp_order(*item) for item in orders.items())
    owners = "".join(
        f'    case {order["id"]}: return "{order["service"]}";\n'
        for order in orders.values()
        if "service" in order
    )
    return f"""\
// Generated from eventlog/orders.toml. Do not edit.
#pragma once

#include "eventlog/field_reader.hpp"
#include "eventlog/fields.hpp"

#include <array>

namespace uw::orders {{

using namespace eventlog;

inline constexpr uint32_t protocol_version = {document["version"]};

{enumerations}{structs}// The service that carries an order out. Empty for the hypervisor's own.
constexpr std::string_view service_for(uint64_t type_id) {{
    switch (type_id) {{
{owners}    default: return {{}};
    }}
}}

}} // namespace uw::orders
"""


def listed(fields: list[Table]) -> str:
    return ", ".join(
        f"`{field['name']}` {field['kind']}" + (f"({field['max']})" if "max" in field else "")
        for field in fields
    )


def order_row(name: str, order: Table) -> str:
    gives = listed(order.get("gives", []))
    if "parts" in order:
        gives += f". Each part: {listed(order['parts'])}"
    needs = f" Needs `{order['service']}`." if "service" in order else ""
    takes = listed(order.get("takes", []))
    return f"| {order['id']} | `{name}` | {takes} | {gives} | {order['doc']}{needs} |\n"


def with_tables(page: str, document: Table) -> str:
    page = with_table(page, ORDERS_HEAD, [order_row(*item) for item in document["orders"].items()])
    rows = [
        f"| {name} | {', '.join(f'`{member}`' for member in members)} |\n"
        for name, members in document["enumerations"].items()
    ]
    return with_table(page, ENUMERATIONS_HEAD, rows)


def main(arguments: Sequence[str]) -> None:
    source, target = map(Path, arguments)
    document = tomllib.loads(source.read_text(encoding="utf-8"))
    ids = [order["id"] for order in document["orders"].values()]
    if len(set(ids)) != len(ids):
        sys.exit(f"{source}: two orders have the same id")
    if target.suffix == ".hpp":
        text = cpp_header(document)
    else:
        text = with_tables(target.read_text(encoding="utf-8"), document)
    target.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
