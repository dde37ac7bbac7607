"""The rows of a boot's process tree."""

import json
import re

from underwatch.report import limits
from underwatch.report.choice import Choice
from underwatch.report.programs import find_programs
from underwatch.report.source import ASKED, EVER, HERE, Row, Source
from underwatch.report.texts import shown, written_size
from underwatch.units import SECTOR

_MOST_WORDS = 512
_PLAIN_WORD = re.compile(r"[\w@%+=:,./-]+")
_COLUMNS = (
    *("space", "fork", "parent", "pid", "ppid", "uid", "born", "died", "cpu_time", "disk"),
    *("name", "exe", "command", "tags", "compartment"),
)


def processes(boot: Source, share: limits.Share) -> Row:
    find_programs(boot)
    choice = Choice(boot, share.processes)
    programs = choice.programs
    blamed = choice.suspects.keys() | choice.accused
    groups = [
        [row for space, row in programs.items() if (space in blamed) == is_blamed]
        for is_blamed in (True, False)
    ]
    _add_commands(boot, groups, share.command_bytes)
    _add_disk_use(boot, programs)
    _add_compartments(boot, programs)
    for space, program in programs.items():
        suspect = choice.suspects.get(space)
        if suspect and program["exec"] is None:
            program |= {field: suspect[field] for field in ("pid", "ppid", "uid")}
            program |= {field: shown(suspect[field], limits.NAME) for field in ("name", "exe")}
        tags = {
            "hidden": suspect,
            "alert": space in choice.accused,
            **{tag: program.get(tag) for tag in ("undone", "replaces", "truncated")},
        }
        program["tags"] = " ".join(tag for tag, holds in tags.items() if holds)
        if program["cpu_time"] is not None:
            program["cpu_time"] = round(program["cpu_time"], 6)
    ordered = sorted(programs.values(), key=lambda program: program["position"])
    return {
        "total": choice.total,
        "shown": sum(program["is_present"] for program in ordered),
        "spaces": boot.value(
            f'select count(*) from process_start where {HERE} and "rollback" is not true'
        ),
        "execs": boot.value(f"select count(*) from process_exec where {HERE}"),
        "columns": _COLUMNS,
        "rows": [[program.get(column) for column in _COLUMNS] for program in ordered],
    }


def _add_commands(boot: Source, groups: list[list[Row]], room: int) -> None:
    """Half of the room is shared out evenly. The rest goes to long texts, group by group."""
    groups = [[row for row in group if row["exec"] is not None] for group in groups]
    spare = room // 2
    even = spare // max(2 * sum(map(len, groups)), 1)

    def within_room(text: str | None) -> str:
        nonlocal spare
        kept = shown(text, min(even + max(spare, 0), limits.MOST_COMMAND))
        spare += even - written_size(kept)
        return kept

    for group in filter(None, groups):
        by_exec = {row["exec"]: row for row in group}
        for row in boot.stream(
            f"""select position, uid, name, exe, argv[:{_MOST_WORDS}] as argv, truncated,
                exe_truncated, len(argv) > {_MOST_WORDS} as has_more
            from process_exec where {EVER} and position in {ASKED}""",
            asked=json.dumps(list(by_exec)),
        ):
            words = map(_quoted, row["argv"] or ())
            by_exec[row["position"]] |= {
                "uid": row["uid"],
                "name": shown(row["name"], 48),
                "exe": ("…" if row["exe_truncated"] else "") + within_room(row["exe"]),
                "command": within_room(" ".join(words) + ("…" if row["has_more"] else "")),
                "truncated": row["truncated"],
            }


def _quoted(word: str) -> str:
    """As `shlex.quote`, which however makes a script with quotes of its own hard to read."""
    if _PLAIN_WORD.fullmatch(word):
        return word
    return '"' + word.replace('"', r"\"") + '"' if "'" in word else f"'{word}'"


def _add_compartments(boot: Source, programs: dict[int, Row]) -> None:
    for row in boot.stream(
        f"""select space, arg_max(compartment, position) as name from compartment_join
        where {EVER} and space in {ASKED} group by space""",
        asked=json.dumps(list(programs)),
    ):
        programs[row["space"]]["compartment"] = shown(row["name"], limits.NAME)


def _add_disk_use(boot: Source, programs: dict[int, Row]) -> None:
    owners = {row["fork"]: row for row in programs.values() if row["fork"] is not None} | programs
    for row in boot.stream(
        f"""select space, coalesce(sum(sectors), 0) * {SECTOR} as size from disk_io
        where {HERE} and space in {ASKED} group by space""",
        asked=json.dumps(list(owners)),
    ):
        owner = owners[row["space"]]
        owner["disk"] = owner.get("disk", 0) + row["size"]
