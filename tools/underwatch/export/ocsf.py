"""JSON Lines in the Open Cybersecurity Schema Framework, one line for each event."""

import ipaddress
import json
import shlex
from collections import OrderedDict
from collections.abc import Iterable
from datetime import datetime
from enum import IntEnum
from typing import Any, BinaryIO

from underwatch.log.describe import describe
from underwatch.log.event import Event, unix_microseconds
from underwatch.text import printable
from underwatch.version import __version__

VERSION = "1.4.0"
_PRODUCT = {"name": "Underwatch", "vendor_name": "Underwatch", "version": __version__}
_UNKNOWN, _OTHER = 0, 99
_INFORMATIONAL = 1
_SEVERITIES = {"low": 2, "medium": 3, "high": 4, "critical": 5}
_LAUNCH, _TERMINATE, _CREATE = 1, 2, 1
_FILE_ACTIVITIES = {"create": 1, "write": 3, "truncate": 3, "remove": 4, "rename": 5}
_FILE_ACTIVITIES |= {"chmod": 7, "chown": 7, "open": 14}
_NETWORK_ACTIVITIES = {"connect": 1, "accept": 1, "send": 6, "listen": 7}
_CLASSES_A_CATEGORY, _ACTIVITIES_A_CLASS = 1000, 100
_REMEMBERED_PROCESSES = 20_000
_LAST_PORT = 65535

Record = dict[str, Any]

_encode = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode


class Class(IntEnum):
    BASE_EVENT = 0
    FILE_SYSTEM_ACTIVITY = 1001
    PROCESS_ACTIVITY = 1007
    DETECTION_FINDING = 2004
    NETWORK_ACTIVITY = 4001


def write(events: Iterable[Event], file: BinaryIO) -> int:
    translator, count = _Translator(), 0
    for event in events:
        file.write(_encode(translator.record(event)).encode() + b"\n")
        count += 1
    return count


class _Translator:
    def __init__(self) -> None:
        self._named: OrderedDict[str, Record] = OrderedDict()
        self._place, self._repeats = "", 0
        self._has_names = False

    def record(self, event: Event) -> Record:
        if event.type in ("boot", "services"):
            self._has_names = "names" in event.get("services", ())
        uid = self._uid(event)
        kind, activity, own = self._classify(event, uid)
        return {
            "time": unix_microseconds(datetime.fromisoformat(event.wall)) // 1000,
            "category_uid": kind // _CLASSES_A_CATEGORY,
            "class_uid": kind,
            "activity_id": activity,
            **({"activity_name": event.type} if activity == _OTHER else {}),
            "type_uid": kind * _ACTIVITIES_A_CLASS + activity,
            "severity_id": _SEVERITIES.get(event.get("severity", ""), _INFORMATIONAL),
            "metadata": {
                "version": VERSION,
                "product": _PRODUCT,
                "profiles": ["host"],
                "uid": uid,
                "event_code": event.type,
                "original_time": event.wall,
            },
            "device": {"type_id": _UNKNOWN, "name": event.machine},
            **own,
            "unmapped": {name: event[name] for name in event if name not in ("wall", "type")},
        }

    def _uid(self, event: Event) -> str:
        """What the host adds has the `seq` of the event before it."""
        place = f"{event.boot}-{event.seq}"
        self._place, self._repeats = place, self._repeats + 1 if place == self._place else 0
        return f"{place}-{self._repeats}" if self._repeats else place

    def _classify(self, event: Event, uid: str) -> tuple[Class, int, Record]:
        if "severity" in event:
            return Class.DETECTION_FINDING, _CREATE, _finding(event, uid)
        if event.type.startswith("process.") and "space" in event:
            return Class.PROCESS_ACTIVITY, *self._process_activity(event)
        family, _, action = str(event.get("probe", "")).partition(".")
        if family == "file" and action in _FILE_ACTIVITIES and isinstance(event.get("path"), str):
            own = {"actor": _actor(event), "file": _file(event.path)}
            own |= {"file_result": _file(event.to)} if isinstance(event.get("to"), str) else {}
            return Class.FILE_SYSTEM_ACTIVITY, _FILE_ACTIVITIES[action], own
        if family == "net" and action in _NETWORK_ACTIVITIES and (ends := _ends(event, action)):
            return Class.NETWORK_ACTIVITY, _NETWORK_ACTIVITIES[action], ends
        return Class.BASE_EVENT, _OTHER, {"message": printable(describe(event))}

    def _process_activity(self, event: Event) -> tuple[int, Record]:
        """Where execs are known they are the launches. Otherwise the address spaces are."""
        process: Record = {"uid": f"{event.boot}-space-{event.space}"}
        if event.type == "process.exec" and "argv" in event:
            process |= {"pid": event.pid, "name": event.get("name", "")}
            self._named[process["uid"]] = dict(process)
            if len(self._named) > _REMEMBERED_PROCESSES:
                self._named.popitem(last=False)
            parent = {"pid": event.ppid}
            process |= {"cmd_line": shlex.join(event.argv), "file": _file(event.exe)}
            process |= {"user": {"uid": str(event.uid)}, "parent_process": parent}
            return _LAUNCH, {"process": process, "actor": {"process": parent}}
        if event.type == "process.start":
            activity = _OTHER if self._has_names else _LAUNCH
        elif process["uid"] in self._named:
            activity, process = _TERMINATE, self._named.pop(process["uid"])
        else:
            activity = _OTHER if self._has_names else _TERMINATE
        return activity, {"process": process, "actor": {"process": process}}


def _finding(event: Event, uid: str) -> Record:
    title, text = str(event.get("kind", event.type)), printable(describe(event))
    own = {"message": text, "finding_info": {"uid": uid, "title": title, "desc": text}}
    return own | ({"actor": _actor(event)} if isinstance(event.get("pid"), int) else {})


def _actor(event: Event) -> Record:
    if not isinstance(pid := event.get("pid"), int):
        return {"process": {"uid": "unknown"}}
    return {"process": {"pid": pid, "name": str(event.get("comm", event.get("name", "")))}}


def _file(path: str) -> Record:
    return {"type_id": _UNKNOWN, "path": path, "name": path.rpartition("/")[2] or "/"}


def _ends(event: Event, action: str) -> Record | None:
    """None if the probe is a user's own with the same name, or could not read the address."""
    try:
        end = {"ip": str(ipaddress.ip_address(str(event.get("host")))), "port": event["port"]}
    except (ValueError, KeyError):
        return None
    if not (isinstance(event.port, int) and 0 <= event.port <= _LAST_PORT):
        return None
    here = {"name": event.machine}
    if action == "accept":
        here |= {"port": event.local_port} if "local_port" in event else {}
        return {"actor": _actor(event), "src_endpoint": end, "dst_endpoint": here}
    return {"actor": _actor(event), "src_endpoint": here, "dst_endpoint": end}
