"""Logs with chosen events, framed as docs/log-format.md says."""

import itertools
import json

from underwatch.log.notes import EVENT, START, Note
from underwatch.log.wire import number, seal
from underwatch.paths import data_file

ALL = "processes,probes,names,hidden,disk,cache,checkpoints,integrity"
CLOCK = 1_767_225_600  # 2026-01-01T00:00:00Z
SCHEMA = json.loads(data_file("event-types.json").read_text())
TYPES = {entry["name"]: entry for entry in SCHEMA["events"]}

_boot_ids = itertools.count(1)


def _sized(text):
    data = text.encode() if isinstance(text, str) else text
    return number(len(data)) + data


def _values(values):
    formats = [f"{name}:{'u' if isinstance(value, int) else 's'}" for name, value in values.items()]
    parts = [
        b"\1" + number(value) if isinstance(value, int) else b"\2" + _sized(value)
        for value in values.values()
    ]
    return _sized(",".join(formats)) + number(len(parts)) + b"".join(parts)


def _field(field, value):
    if value is None:
        return b"\0"
    match field["kind"]:
        case "duration":
            return number(round(value * 1e6))
        case "choice":
            return number(field["names"].index(value))
        case "strings":
            words = [word.encode() if isinstance(word, str) else word for word in value]
            return _sized(b"".join(word + b"\0" for word in words))
        case "values":
            return _sized(_values(value))
        case "counts":
            pairs = (_sized(name) + number(count) for name, count in value.items())
            return number(len(value)) + b"".join(pairs)
        case "backtrace":
            return number(len(value)) + b"".join(map(number, value))
    return number(value) if isinstance(value, int) else _sized(value)


class Boot:
    """Each event takes a millisecond, unless `at` gives its time. Fields left out are zero."""

    def __init__(self, services=ALL, machine="lab", *, clock=CLOCK, version=SCHEMA["version"]):
        """With `services` None, the log lacks the boot's start."""
        serial = next(_boot_ids)
        self.id = f"{serial << 32:016x}"
        self.data = bytearray(Note(START, {"recorder": "a test"}).encode())
        self.time = self._seq = self._dropped = self._spaces = 0
        self._tag = serial.to_bytes(2, "little")
        self._identity = number(version) + number(serial << 32) + number(clock)
        self._machine = machine
        if services is None:
            self._seq = 1000
            self.add("heartbeat", at=100)
        else:
            sizes = {"cpus": 2, "tsc_hz": 200_000_000, "reserved": 8 << 20, "baud": 115_200}
            self.add("boot", version="0.1.0", machine=machine, services=services, **sizes)

    def add(self, type_name, /, at=None, **fields):
        entry = TYPES[type_name]
        self.time = self.time + 0.001 if at is None else at
        form = 3 if entry["priority"] == "vital" else entry["id"] if entry["id"] <= 2 else 0
        body = number(form) + self._tag + number(self._seq) + number(round(self.time * 1e6))
        body += number(entry["id"]) if form in (0, 3) else b""
        if form == 3:
            body += self._identity + number(self._dropped) + _sized(self._machine)
        body += b"".join(
            _field(field, fields.pop(field["name"], None)) for field in entry["fields"]
        )
        assert not fields
        self.data += seal(body)
        self._seq += 1
        return self

    def note(self, type_name, /, **fields):
        """An event that the recorder worked out."""
        event = {"type": type_name, "severity": "high", "origin": "host"} | fields
        self.data += Note(EVENT, event).encode()
        return self

    def lose(self, count, process_events=0):
        self._seq += count
        self._dropped += count
        return self.add("lost", count=count, reason="overflow", process_events=process_events)

    def alert(self, kind, detail, at=None, **values):
        return self.add("alert", at, kind=kind, detail=detail, values=values or None)

    def start(self, at=None):
        self._spaces += 1
        self.add("process.start", at, space=self._spaces)
        return self._spaces

    def exit(self, space, at=None, cpu_time=0.001, **fields):
        return self.add("process.exit", at, space=space, cpu_time=cpu_time, **fields)

    def run(self, pid, ppid, *argv, at=None, replacing=None, **fields):
        """A fork and an exec, or an exec alone. Returns the program's space."""
        previous = replacing or self.start(at)
        space = self.start(at)
        self.exit(previous)
        fields = {"exe": "/bin/program", "name": "program", "previous_space": previous} | fields
        self.add("process.exec", space=space, pid=pid, ppid=ppid, argv=argv, **fields)
        return space

    def save(self, path):
        with path.open("ab") as file:
            file.write(self.data)
        return path
