"""Notices that the machine has booted again, and whether with another image or other settings."""

from collections.abc import Mapping
from typing import Any

from underwatch.log.event import Event

_ID_DIGITS = 16  # Until a boot is identified its events bear a shorter tag.
_LONGEST_FACT = 128  # A system that boots unwatched can send frames with any text.
_HASHED = {"image": "underwatch.efi", "settings": "underwatch.conf"}
_FACTS = ("machine", "boot", "image_hash", "settings_hash")


def host_alert(kind: str, detail: str, severity: str = "high", **more: object) -> dict[str, Any]:
    return {"type": "alert", "kind": kind, "detail": detail, **more, "severity": severity}


def missing_heartbeat(detail: str) -> dict[str, Any]:
    return host_alert("heartbeat.missing", detail)


class Changes:
    """`facts` are what it must be given again to go on after a restart."""

    def __init__(self, known: Mapping[str, Any]) -> None:
        self.facts = {name: known[name] for name in _FACTS if isinstance(known.get(name), str)}

    def hear(self, event: Event) -> list[dict[str, Any]]:
        """The fields of the alerts that the event gives cause for."""
        boot, before = event["boot"], self.facts.get("boot")
        is_start = event["type"] == "boot"
        if (boot == before and not is_start) or len(boot) != _ID_DIGITS:
            return []
        self.facts |= {"machine": event.machine[:_LONGEST_FACT], "boot": boot}
        alerts = [] if before is None else [_reboot(before, boot, is_start)]
        return alerts + self._compare_hashes(event) if is_start else alerts

    def _compare_hashes(self, boot: Event) -> list[dict[str, Any]]:
        alerts = []
        for what, file in _HASHED.items():
            name = f"{what}_hash"
            before, now = self.facts.get(name), boot.get(name, "")[:_LONGEST_FACT]
            if before is not None and now != before:
                detail = f"{file} is not the one that the machine last booted with"
                hashes = {"previous_hash": before, "hash": now}
                alerts.append(host_alert(f"{what}.changed", detail, "critical", **hashes))
            self.facts[name] = now
        return alerts


def _reboot(before: str, now: str, is_start: bool) -> dict[str, Any]:
    detail = f"the machine has booted again, as {now}"
    if not is_start:
        detail += "; its start was missed, so its image and settings are unchecked"
    return host_alert("reboot", detail, previous_boot=before, checked=is_start)
