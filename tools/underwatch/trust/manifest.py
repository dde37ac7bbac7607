"""The manifest, and its file."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import IPv4Network
from pathlib import Path
from typing import NamedTuple

from underwatch.errors import UnderwatchError
from underwatch.paths import AnyPath
from underwatch.toml_sections import Section, read_toml

VERSION = 1

# As in introspect/trust/manifest.hpp, less the kernel's own code for every process.
MAX_PROGRAMS, MAX_PAGES, MAX_DESTINATIONS, MAX_RUNS = 32, 24_000, 64, 16
_MAX_SIZE = 8 << 20
_LAST_PORT = 65535
_LAST_PAGE = 1 << 24


class Destination(NamedTuple):
    text: str
    network: IPv4Network
    first_port: int
    last_port: int

    @classmethod
    def parse(cls, text: str) -> "Destination":
        problem = UnderwatchError(
            f"`{text:.60}` is no destination: give an IPv4 address or network, and perhaps ports, "
            "such as 10.0.2.2:443 or 10.0.0.0/8:8000-8099"
        )
        found = re.fullmatch(r"\s*([0-9./]+)(?::([0-9]{1,5})(?:-([0-9]{1,5}))?)?\s*", text)
        if not found:
            raise problem
        first, last = int(found[2] or 1), int(found[3] or found[2] or _LAST_PORT)
        try:
            network = IPv4Network(found[1])
        except ValueError:
            raise problem from None
        if not 0 < first <= last <= _LAST_PORT:
            raise problem
        return cls(text.strip(), network, first, last)


@dataclass
class Program:
    name: str
    entry: int
    """Where it starts, from its ELF header."""
    pages: dict[int, bytes]
    """The digests of its file as it is loaded, by the page, from the header."""
    code: list[bytes]
    libraries: list[str]
    destinations: list[Destination] | None = None

    @property
    def runs(self) -> list[range]:
        runs: list[range] = []
        for page in sorted(self.pages):
            start = runs.pop().start if runs and runs[-1].stop == page else page
            runs.append(range(start, page + 1))
        return runs


@dataclass
class Manifest:
    programs: list[Program] = field(default_factory=list)
    libraries: dict[str, list[bytes]] = field(default_factory=dict)

    def add(self, other: "Manifest") -> None:
        """Two libraries of one name are both allowed."""
        self.programs += other.programs
        for name, code in other.libraries.items():
            self.libraries[name] = list(dict.fromkeys(self.libraries.get(name, []) + code))
        self.check()

    def check(self) -> None:
        own = sum(len(each.pages) + len(each.code) for each in self.programs)
        for what, count, most in (
            ("programs", len(self.programs), MAX_PROGRAMS),
            ("pages", own + sum(map(len, self.libraries.values())), MAX_PAGES),
            *(("segments in a program", len(each.runs), MAX_RUNS) for each in self.programs),
            *(
                ("destinations for a program", len(each.destinations or ()), MAX_DESTINATIONS)
                for each in self.programs
            ),
        ):
            if count > most:
                raise UnderwatchError(f"the manifest has {count:,} {what}: keep to {most:,}")

    def spell(self) -> str:
        lines = [f"version = {VERSION}"]
        for program in self.programs:
            lines += ["", "[[program]]", f"name = {_quoted(program.name)}"]
            if program.destinations is not None:
                lines += _list("destinations", (each.text for each in program.destinations))
            lines += [f"entry = {program.entry:#x}", *_list("libraries", program.libraries)]
            lines += _list("pages", (f"{at} {each.hex()}" for at, each in program.pages.items()))
            lines += _list("code", map(bytes.hex, program.code))
        for name, code in self.libraries.items():
            lines += ["", "[[library]]", f"name = {_quoted(name)}"]
            lines += _list("code", map(bytes.hex, code))
        return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def _list(key: str, texts: Iterable[str]) -> list[str]:
    return [f"{key} = [", *(f"    {_quoted(text)}," for text in texts), "]"]


def read_manifest(path: AnyPath) -> Manifest:
    top = read_toml(Path(path), _MAX_SIZE)
    if (version := top.get("version", int)) != VERSION:
        raise top.error("version", f"this release reads version {VERSION}, not {version}: upgrade")
    top.only("version", "program", "library")
    manifest = Manifest()
    for section in top.tables("library"):
        section.only("name", "code")
        manifest.add(Manifest([], {section.get("name", str): _code(section)}))
    manifest.programs = [_program(section, manifest) for section in top.tables("program")]
    with top.blaming(""):
        manifest.check()
    return manifest


def _digest(text: str) -> bytes:
    if not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise UnderwatchError(f"`{text:.70}` is no SHA-256: run `underwatch trust` again")
    return bytes.fromhex(text)


def _page(text: str) -> tuple[int, bytes]:
    number, _, digest = text.partition(" ")
    if not re.fullmatch("[0-9]{1,8}", number) or int(number) > _LAST_PAGE:
        raise UnderwatchError(f"`{text:.70}` lacks its page: run `underwatch trust` again")
    return int(number), _digest(digest)


def _code(section: Section) -> list[bytes]:
    return [_digest(text) for text in section.texts("code", _digest)]


def _program(section: Section, manifest: Manifest) -> Program:
    section.only("name", "destinations", "entry", "libraries", "pages", "code")
    pages = dict(map(_page, section.texts("pages", _page)))
    if 0 not in pages or not 0 <= section.get("entry", int) < 1 << 63:
        raise section.error("pages", "this is no whole program: run `underwatch trust` again")
    for name in (libraries := section.texts("libraries")):
        if name not in manifest.libraries:
            raise section.error("libraries", f"no [[library]] is named `{name}`: add or drop it")
    destinations = list(map(Destination.parse, section.texts("destinations", Destination.parse)))
    return Program(
        section.get("name", str),
        section.get("entry", int),
        pages,
        _code(section),
        list(libraries),
        destinations if "destinations" in section else None,
    )
