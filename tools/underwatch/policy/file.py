"""The policy file. All that can be checked without a guest is checked as it is read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from underwatch.errors import UnderwatchError
from underwatch.orders.services import Files, list_files
from underwatch.paths import AnyPath
from underwatch.policy import integrity
from underwatch.policy.guard import check_detours
from underwatch.policy.paths import check_path
from underwatch.policy.sandbox import REACTIONS, Rules
from underwatch.policy.share import DEFAULT_PORT, Server
from underwatch.policy.smb import KEY_SIZE
from underwatch.policy.trace import check_traces
from underwatch.probes.spec import parse_spec
from underwatch.toml_sections import Section, read_text, read_toml

if TYPE_CHECKING:
    from underwatch.trust import Manifest

VERSION = 1

T = TypeVar("T")


class Placed(NamedTuple, Generic[T]):
    place: str
    """FILE:LINE, for what only the guest shows to be wrong."""
    value: T


@dataclass
class Policy:
    trace: list[str] = field(default_factory=list)
    guard: Placed[dict[str, tuple[str, ...]]] | None = None
    integrity: dict[str, str] | None = None
    probes: list[Placed[dict[str, Any]]] = field(default_factory=list)
    sandboxes: list[Placed[Rules]] = field(default_factory=list)
    shares: list[Placed[Server]] = field(default_factory=list)
    debug_info: Path | None = None
    compartments: Placed[tuple[str, ...]] | None = None
    """The programs that start in one."""
    trust: "Manifest | None" = None


def read_policy(path: AnyPath | None, trace: Iterable[str] = ()) -> Policy:
    """`trace` adds to the file's own. Without a file, that is all."""
    if path is None:
        return Policy(check_traces(trace))
    top, folder = read_toml(Path(path)), Path(path).absolute().parent
    if (version := top.get("version", int, VERSION)) != VERSION:
        raise top.error("version", f"this release reads version {VERSION}, not {version}: upgrade")
    sections = ("guard", "integrity", "probe", "sandbox", "share", "compartments")
    top.only("version", "trace", "debug_info", *sections)
    traces = check_traces(trace) + check_traces(top.texts("trace", check_traces))
    guard, rules, boxes = top.table("guard"), top.table("integrity"), top.table("compartments")
    policy = Policy(
        list(dict.fromkeys(traces)),
        Placed(guard.place(), _guard(guard)) if guard else None,
        _integrity(rules) if rules else None,
        [Placed(each.place("spec"), _probe(each)) for each in top.tables("probe")],
        [Placed(each.place(), _sandbox(each)) for each in top.tables("sandbox")],
        [Placed(each.place(), _share(each, folder)) for each in top.tables("share")],
        folder / top.get("debug_info", str) if "debug_info" in top else None,
        Placed(boxes.place("programs"), _compartments(boxes)) if boxes else None,
    )
    if policy == Policy(check_traces(trace), debug_info=policy.debug_info) and "trace" not in top:
        raise top.error("", "the policy asks for nothing: see docs/policy.md")
    return policy


def gather_policy(path: AnyPath | None, trace: Iterable[str], trust: Files) -> Policy:
    """`trust` names programs, or their manifests."""
    policy = read_policy(path, trace)
    if files := list_files(trust):
        from underwatch.trust.building import choose_manifest

        policy.trust = choose_manifest(files)
    return policy


def _guard(section: Section) -> dict[str, tuple[str, ...]]:
    section.only("read_only", "append_only", "allow")
    files = {key: section.texts(key, check_path) for key in ("read_only", "append_only")}
    if not any(files.values()):
        raise section.error("", "there is nothing to guard: add `read_only` or `append_only`")
    return files | {"allow": section.texts("allow", check_detours)}


def _integrity(section: Section) -> dict[str, str]:
    section.only("action", *integrity.KINDS)
    default = section.choice("action", integrity.ACTIONS, "alert")
    return {kind: section.choice(kind, integrity.ACTIONS, default) for kind in integrity.KINDS}


def _compartments(section: Section) -> tuple[str, ...]:
    section.only("programs")
    return section.texts("programs", check_path)


def _probe(section: Section) -> dict[str, Any]:
    section.only("spec", "name", "alert")
    with section.blaming("spec"):
        parsed = parse_spec(spec := section.get("spec", str))
    options = {"spec": spec, "show": "*" if parsed.show is None else parsed.show}
    options["name"] = section.get("name", str, parsed.place)
    if "alert" in section:
        options |= {"alert": "probe", "detail": section.get("alert", str)}
    return options


def _check_digest(text: str) -> None:
    if not re.fullmatch("[0-9a-fA-F]{64}", text):
        raise UnderwatchError(
            f"`{text:.70}` is no SHA-256: give the 64 digits that sha256sum prints"
        )


def _sandbox(section: Section) -> Rules:
    section.only(
        "program", "executables", "read", "write", "calls", "deny_calls", "on_violation", "network"
    )
    with section.blaming("program"):
        program = check_path(section.get("program", str))
    if not (digests := section.texts("executables", _check_digest)):
        raise section.error(
            "executables", "nothing may run: list the program's SHA-256 in `executables`"
        )
    read, write = (
        section.texts(key, check_path) if key in section else None for key in ("read", "write")
    )
    return Rules(
        program,
        frozenset(digest.lower() for digest in digests),
        read,
        write,
        section.texts("calls") if "calls" in section else None,
        section.texts("deny_calls"),
        section.choice("on_violation", REACTIONS, "rollback"),
        section.get("network", bool, False),
    )


def _share(section: Section, folder: Path) -> Server:
    section.only("server", "port", "key_file")
    try:
        address = IPv4Address(server := section.get("server", str))
    except ValueError:
        raise section.error(
            "server", f"`{server}` is no IPv4 address: give one, such as 10.0.0.2"
        ) from None
    if not 0 < (port := section.get("port", int, DEFAULT_PORT)) < 1 << 16:
        raise section.error("port", f"`port` is {port}: give 1 to 65535")
    with section.blaming("key_file"):
        key = read_text(path := folder / section.get("key_file", str)).strip()
    if not re.fullmatch(f"[0-9a-fA-F]{{{2 * KEY_SIZE}}}", key):
        raise section.error(
            "key_file", f"{path} holds no key: make one with `openssl rand -hex {KEY_SIZE}`"
        )
    return Server(address, port, bytes.fromhex(key))
