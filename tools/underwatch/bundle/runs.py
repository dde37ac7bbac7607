"""What logs say of their runs. A bundle is made of this, and checked against it."""

import base64
import json
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from underwatch.log import run_notes
from underwatch.log.event import Notice, NoticeHandler
from underwatch.log.run_notes import STREAMS, Record, read_records

_UNSAFE = re.compile(rb"[^A-Za-z0-9._+=,@ -]|^[ -]|[ .]$")
_LONGEST_NAME = 200


class Runs(NamedTuple):
    files: dict[str, Path]
    """The members that follow from the logs alone."""
    collected: dict[str, Record]
    """By member. `log` is the one that tells of it."""


def safe_name(name: str) -> str:
    """For any file system and any archiver. The true name is in run.json."""
    raw = name.encode(errors="surrogateescape")
    return _UNSAFE.sub(lambda char: b"%%%02X" % char[0][0], raw).decode()[:_LONGEST_NAME]


def unused(name: str, taken: set[str]) -> str:
    """Letter case does not tell files apart everywhere."""
    while name.lower() in taken:
        name += "~"
    taken.add(name.lower())
    return name


def read_runs(logs: list[Path], folder: Path, on_notice: NoticeHandler) -> Runs:
    """Writes the files into `folder`."""
    runs = Runs({}, {})
    told = [log for log in logs if next(read_records(log), None)]
    for number, log in enumerate(told, 1):
        run = _Run(log, f"run-{number}/" if len(told) > 1 else "", folder, runs)
        for record in read_records(log):
            try:
                run.take(record)
            except (KeyError, TypeError, ValueError):
                on_notice(Notice("damage", f"{log}: skipped a malformed note about the run"))
        if run.summary.get("version", 0) != run_notes.VERSION:
            on_notice(Notice("format", f"{log}: a part of what it says of its run may be left out"))
        run.finish()
    return runs


class _Run:
    def __init__(self, log: Path, prefix: str, folder: Path, runs: Runs) -> None:
        self._log, self._prefix, self._folder, self._runs = log, prefix, folder, runs
        self._commands: dict[int, Record] = {}
        self._taken: set[str] = set()
        self.summary: Record = {}
        self._lists: dict[str, list[Record]] = {"inputs": [], "commands": [], "collected": []}
        self._ending: Record = {"ended": False}

    def take(self, record: Record) -> None:
        match record.pop("record"):
            case "start":
                self.summary = record
            case "input":
                self._lists["inputs"].append(record)
            case "command":
                self._commands[int(record["number"])] = record
                self._lists["commands"].append(record)
            case "output" if record["stream"] in STREAMS:
                with self._output(record["number"], record["stream"]).open("ab") as file:
                    file.write(base64.b64decode(record["data"]))
            case "status":
                self._commands[record["number"]].update(record)
                for stream in STREAMS:
                    kept = self._output(record["number"], stream).stat().st_size
                    record[stream]["truncated"] = kept < record[stream]["size"]
            case "collected":
                self._take_collected(record)
            case "end":
                self._ending = {"ended": True, **record}

    def finish(self) -> None:
        text = json.dumps(self.summary | self._lists | self._ending, indent=2)
        self._file("run.json").write_text(text + "\n")

    def _take_collected(self, record: Record) -> None:
        if record.get("sha256"):
            name = "/".join(["collected", *_parts(record["guest"])])
            record["file"] = self._prefix + unused(name, self._taken)
            self._runs.collected[record["file"]] = {**record, "log": self._log}
        self._lists["collected"].append(record)

    def _output(self, number: int, stream: str) -> Path:
        return self._file(f"output/{int(number)}.{stream}")

    def _file(self, name: str) -> Path:
        files, member = self._runs.files, self._prefix + name
        if member not in files:
            files[member] = self._folder / f"derived-{len(files)}"
            files[member].touch()
        return files[member]


def _parts(guest_path: str) -> Iterator[str]:
    return (safe_name(part) for part in PurePosixPath(guest_path).parts if part.strip("/"))
