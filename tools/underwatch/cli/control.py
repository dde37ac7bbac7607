"""`underwatch status`, `pause`, `resume`, `regs`, `enable` and `disable`."""

from contextlib import nullcontext
from typing import Annotated, Any

import typer

from underwatch.cli.common import JsonOption, SocketOption, print_json
from underwatch.errors import UnderwatchError
from underwatch.guest import Guest
from underwatch.log.describe import describe_iommu
from underwatch.log.event import counted
from underwatch.orders.errors import OrderError
from underwatch.orders.services import split_names
from underwatch.sockets import connect
from underwatch.text import printable
from underwatch.units import MIB

_REGISTERS_PER_LINE = 3
_IMPASSES = {
    "full": "the checkpoint's store is full: run `underwatch rollback` or `commit`",
    "reset": "the guest tried to reset: run `underwatch rollback`, or `commit` to let it",
    "half_committed": "a commit failed half way: mend the disk, and run `underwatch commit`",
}

Services = Annotated[list[str], typer.Argument(metavar="SERVICE...", help="Such as names.")]


def status(socket: SocketOption = None, as_json: JsonOption = False) -> None:
    """Show the hypervisor's version, services, memory, link and exits."""
    with connect(socket) as guest:
        found = guest.status()
    if as_json:
        print_json(found)
        return
    for label, text in _status_lines(found):
        print(printable(f"{label:<9} {text}"))


def _status_lines(found: dict[str, Any]) -> list[tuple[str, str]]:
    ram = [(int(part["address"], 16), part["size"]) for part in found["ram"]]
    reserved, used, pool = (found[name] / MIB for name in ("reserved", "pool_used", "pool_size"))
    exits = sorted(found["exits"].items(), key=lambda item: -item[1])
    return [
        ("version", found["version"]),
        ("machine", f"{found['machine'] or '-'}, boot {found['boot']}"),
        (
            "guest",
            f"{'paused' if found['paused'] else 'running'} on {counted(found['cpus'], 'CPU')}, "
            f"up for {found['uptime']:.1f} s, of which {found['paused_time']:.1f} s paused",
        ),
        (
            "services",
            f"on: {', '.join(found['services']) or 'none'}; "
            f"off: {', '.join(found['services_off']) or 'none'}",
        ),
        *(("interval", _checkpoint_line(each)) for each in found["checkpoints"]),
        *(
            [("held", _IMPASSES.get(found["impasse"], found["impasse"]))]
            if found["impasse"]
            else []
        ),
        ("ram", f"{sum(size for _, size in ram) / MIB:.1f} MiB"),
        *(("", f"{start:#14x} to {start + size - 1:#x}") for start, size in ram),
        (
            "memory",
            f"{reserved:.1f} MiB reserved; {used:.1f} of {pool:.1f} MiB of pool in use",
        ),
        ("dma", describe_iommu(found.get("iommu", "none"))),
        (
            "link",
            f"{found['baud']:,} baud; {found['bytes_sent']:,} bytes sent, "
            f"{found['bytes_received']:,} received; {counted(found['orders'], 'order')}, "
            f"{found['repeated_orders']:,} repeated, {found['damaged_orders']:,} damaged",
        ),
        ("exits", f"{sum(count for _, count in exits):,}"),
        *(("", f"{count:>14,} {reason}") for reason, count in exits),
    ]


def _checkpoint_line(found: dict[str, Any]) -> str:
    return (
        f"checkpoint {found['number']}, taken {found['age']:.1f} s ago: "
        f"{counted(found['pages'], 'page')}, {counted(found['sectors'], 'sector')}, "
        f"network {'on' if found['network'] else 'off'}"
    )


def pause(socket: SocketOption = None) -> None:
    """Stop every CPU of the guest, until `underwatch resume`."""
    with connect(socket) as guest:
        guest.pause(keep=True)


def resume(socket: SocketOption = None) -> None:
    """Let the guest run on after `underwatch pause`."""
    with connect(socket) as guest:
        if not guest.resume():
            raise UnderwatchError(
                "another client, such as a dump or a debugger, keeps the guest paused: "
                "it runs when that one lets go or ends"
            )
        if impasse := guest.checkpoints().impasse:
            raise UnderwatchError(_IMPASSES.get(impasse, impasse))


def regs(
    cpu: Annotated[int | None, typer.Option(metavar="N", help="Only this CPU.")] = None,
    socket: SocketOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the registers of each CPU, all taken at one instant."""
    with connect(socket) as guest, guest.paused() if cpu is None else nullcontext():
        found = _all_registers(guest) if cpu is None else {cpu: guest.registers(cpu)}
    for number, values in found.items():
        if as_json:
            print_json({"cpu": number, **{name: hex(value) for name, value in values.items()}})
            continue
        print(f"CPU {number}" if values else f"CPU {number} is not started")
        cells = [f"{name:>14} {value:016x}" for name, value in values.items()]
        for at in range(0, len(cells), _REGISTERS_PER_LINE):
            print(" ".join(cells[at : at + _REGISTERS_PER_LINE]))


def _all_registers(guest: Guest) -> dict[int, dict[str, int]]:
    found: dict[int, dict[str, int]] = {}
    for cpu in range(guest.info.cpus):
        try:
            found[cpu] = guest.registers(cpu)
        except OrderError as error:
            if error.outcome != "not_started":
                raise
            found[cpu] = {}
    return found


def enable(services: Services, socket: SocketOption = None) -> None:
    """Turn services on, and wait until they work."""
    with connect(socket) as guest:
        guest.enable(*split_names(services))


def disable(services: Services, socket: SocketOption = None) -> None:
    """Turn services off."""
    with connect(socket) as guest:
        guest.disable(*split_names(services))
