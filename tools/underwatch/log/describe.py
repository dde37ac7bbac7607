"""An event in a few words. They hold the guest's text as it is."""

import shlex
from collections.abc import Callable

from underwatch.log.event import COMMON_FIELDS, Event, counted
from underwatch.units import MIB

_COMMON_FIELDS = (*COMMON_FIELDS, "severity")
_VIEWS = {"report": "the guest's report", "tasks": "the kernel's task list"}
_UNKNOWNS = {
    "journal": "writes to a journal cannot be told apart",
    "liveness": "freed blocks may count as evictions",
}


def _boot(event: Event) -> str:
    reserved = event.reserved + event.get("annexed", 0)
    return (
        f"Underwatch {event.version} on {event.machine or 'a machine with no name'}: "
        f"{counted(event.cpus, 'CPU')}, {reserved / MIB:.1f} MiB reserved, "
        f"services: {', '.join(event.services) or 'none'}"
    ) + (f"; {describe_iommu(event.iommu)}" if "iommu" in event else "")


def describe_iommu(name: str) -> str:
    if name == "none":
        return "no IOMMU protects the hypervisor from devices"
    return f"the IOMMU ({name}) keeps devices out of the hypervisor"


def _space(event: Event) -> str:
    return f"space {event.space:<5} root {event.root}"


def _start(event: Event) -> str:
    return _space(event) + (" [brought back]" if event.get("rollback") else "")


def _exit(event: Event) -> str:
    if event.get("rollback"):
        return f"{_space(event)} [undone]"
    switches = "switch" if event.switches == 1 else "switches"
    return f"{_space(event):<28} {event.cpu_time * 1000:9.3f} ms CPU {event.switches:5} {switches}"


def _exec(event: Event) -> str:
    cut = "..." if event.get("exe_truncated") else ""
    notes = "".join(f" [{flag}]" for flag in ("truncated", "incomplete") if event.get(flag))
    notes += f" [in {event.compartment}]" if event.get("compartment") else ""
    return (
        f"space {event.space:<5} pid {event.pid} ppid {event.ppid} uid {event.uid} "
        f"{cut}{event.exe}: {shlex.join(event.argv)}{notes}"
    )


def _join(event: Event) -> str:
    return f"space {event.space:<5} pid {event.pid} in {event.compartment}"


def _pause(event: Event) -> str:
    return f"by {event.cause}" + ("" if event.cause == "order" else f" on CPU {event.by_cpu}")


def _alert(event: Event) -> str:
    place = f" at {event.address}" if "address" in event else ""
    fetched = _fields(event, "kind", "detail", "address")
    return f"{event.kind}: {event.detail}{place}  {fetched}".rstrip()


def _lost(event: Event) -> str:
    return (
        f"{counted(event.count, 'event')} by {event.reason}, "
        f"{event.process_events:,} of them about processes"
    )


def _detected(event: Event) -> str:
    return (
        f"{counted(event.count, 'address space')} more than the guest reports "
        f"(p = {event.p_value:.1g} over {event.samples} censuses)"
    )


def _identified(event: Event) -> str:
    if "missing_from" not in event:
        return (
            f"space {event.space} accounts for the CPU time that the guest does not report "
            f"(by {event.method}, slope {event.slope:.2f})"
        )
    task = f" is pid {event.pid} ({event.name}, {event.exe}), and" if "pid" in event else ""
    views = " and ".join(_VIEWS.get(view, view) for view in event.missing_from)
    return f"space {event.space}{task} is missing from {views}"


def _inflation(event: Event) -> str:
    if event.active:
        return f"began, for {counted(event.candidates, 'candidate')}"
    return f"ended ({event.cause})"


def _disk_io(event: Event) -> str:
    place = f" {event.sector}+{event.sectors}" if event.sectors else ""
    notes = "".join(f" [{flag}]" for flag in ("pio", "failed") if event.get(flag))
    return f"space {event.space:<5} device {event.device} {event.op}{place}{notes}"


def _volume(event: Event) -> str:
    limits = "".join(f"; {_UNKNOWNS.get(name, name)}" for name in event.unknown)
    return f"device {event.device} from sector {event.sector}: {event.content}{limits}"


def _trusted(event: Event) -> str:
    return f"space {event.space:<5} pid {event.pid} {event.get('program', '')}".rstrip()


def _connect(event: Event) -> str:
    if event.direction == "listen":
        return f"{_trusted(event)} listens on {event.protocol} port {event.own_port}"
    way = "to" if event.direction == "out" else "from"
    return f"{_trusted(event)} {event.protocol} {way} {event.peer}:{event.port}"


def _interval(event: Event) -> str:
    amount = f"{counted(event.pages, 'page')}, {counted(event.sectors, 'sector')}"
    return f"checkpoint {event.number}: {amount}; {event.depth} open"


def _fields(event: Event, *but: str) -> str:
    unshown = (*_COMMON_FIELDS, *but)
    return "  ".join(f"{key} {value}" for key, value in event.items() if key not in unshown)


_DESCRIBERS: dict[str, Callable[[Event], str]] = {
    "boot": _boot,
    "process.start": _start,
    "process.exit": _exit,
    "process.exec": _exec,
    "compartment.join": _join,
    "trust.start": _trusted,
    "trust.end": lambda event: f"{_trusted(event)}: {event.cause}",
    "network.up": lambda event: event.own,
    "network.connect": _connect,
    "network.refuse": lambda event: f"{_trusted(event)} {event.peer}:{event.port}: {event.reason}",
    "pause": _pause,
    "resume": lambda event: f"by {event.cause}, after {event.duration:.3f} s",
    "memory.write": lambda event: f"{counted(event.size, 'byte')} at {event.address}",
    "services": lambda event: ", ".join(event.services) or "none",
    "mark": lambda event: event.text,
    "alert": _alert,
    "probe.hit": lambda event: f"{event.probe}  {_fields(event, 'probe')}",
    "hidden.detected": _detected,
    "hidden.identified": _identified,
    "inflation": _inflation,
    "disk.io": _disk_io,
    "cache.volume": _volume,
    "checkpoint": lambda event: f"number {event.number}; {event.depth} open",
    "rollback": _interval,
    "commit": _interval,
    "lost": _lost,
    "panic": lambda event: event.reason,
    "shutdown": lambda event: event.cause,
}


def describe(event: Event) -> str:
    try:
        return _DESCRIBERS.get(event.type, _fields)(event)
    except AttributeError:  # An older hypervisor sends fewer fields.
        return _fields(event)
