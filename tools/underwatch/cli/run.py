"""`underwatch run`, `exec` and `stop`: an emulated machine, and commands in it."""

import os
import select
import sys
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from underwatch.cli.common import (
    AlertRateOption,
    EnableOption,
    HeadFileOption,
    HeadIntervalOption,
    InflationOption,
    MaxArgumentsOption,
    OnAlertOption,
    PolicyOption,
    ServedSocketOption,
    SocketOption,
    SyslogOption,
    TraceOption,
    TrustOption,
    WebhookOption,
    head_notice,
)
from underwatch.cli.live import LiveView
from underwatch.cli.progress import StepDisplay
from underwatch.emulator.options import DEFAULT_KERNEL, Options
from underwatch.errors import UnderwatchError
from underwatch.log import Notice
from underwatch.machine import Machine
from underwatch.sockets import Connection, connect


def _value(metavar: str, help: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=help, **more)


Many = list[str] | None


def run(
    context: typer.Context,
    command: Annotated[
        Many, typer.Argument(metavar="-- COMMAND", help="What to run as root in the guest.")
    ] = None,
    log: Annotated[Path | None, _value("FILE", "Record the events.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite --log, --console and --capture.")
    ] = False,
    socket: ServedSocketOption = None,
    enable: EnableOption = None,
    disable: Annotated[Many, _value("A,B", "Services to turn off; processes is on.")] = None,
    max_arguments: MaxArgumentsOption = Options.max_arguments,
    policy: PolicyOption = None,
    trace: TraceOption = None,
    on_alert: OnAlertOption = None,
    syslog: SyslogOption = None,
    webhook: WebhookOption = None,
    alert_rate: AlertRateOption = Options.alert_rate,
    head_file: HeadFileOption = None,
    head_interval: HeadIntervalOption = Options.head_interval,
    lossless: Annotated[
        bool, typer.Option("--lossless", help="Slow the guest rather than drop events.")
    ] = False,
    inflation: InflationOption = Options.inflation,
    cpus: Annotated[int, _value("N", "The number of CPUs.")] = Options.cpus,
    memory: Annotated[int, _value("MIB", "The guest's memory.")] = Options.memory,
    emulator: Annotated[
        str, _value("bochs|qemu", "Bochs emulates VT-x, and QEMU AMD-V.")
    ] = Options.emulator,
    controller: Annotated[
        str | None, _value("ide|ahci|nvme", "For the disks. Bochs has ide; QEMU's default is ahci.")
    ] = None,
    cpu_model: Annotated[str | None, _value("NAME", "The CPU to emulate.")] = None,
    accel: Annotated[
        str, _value("tcg|threads|icount|kvm", "How QEMU runs the CPUs. kvm is untried.")
    ] = Options.accel,
    iommu: Annotated[str | None, _value("intel|amd", "Give QEMU's machine an IOMMU.")] = None,
    pool: Annotated[
        int | None,
        _value("MIB", "The hypervisor's memory, on top. By default, enough for a checkpoint."),
    ] = None,
    baud: Annotated[int, _value("N", "The link's speed.")] = Options.baud,
    kernel: Annotated[
        str, _value("6.1|6.12|FILE", "A Debian kernel, or your own.")
    ] = DEFAULT_KERNEL,
    append: Annotated[str, _value("ARGS", "More kernel arguments.", show_default=False)] = "",
    copy: Annotated[Many, _value("HOST:GUEST", "Put a file or folder in. Repeatable.")] = None,
    package: Annotated[Many, _value("NAME", "Put a Debian package in. Repeatable.")] = None,
    collect: Annotated[
        Many, _value("GUEST:HOST", "Take a file or folder out at the end. Repeatable.")
    ] = None,
    disk: Annotated[Path | None, _value("FILE", "A raw second disk, written in place.")] = None,
    scratch: Annotated[
        Path | None, _value("FILE", "A disk for checkpoints' writes and commits; made if missing.")
    ] = None,
    boot_disk: Annotated[Path | None, _value("FILE", "Boot this raw UEFI disk image.")] = None,
    expose: Annotated[
        Many, _value("PORT", "A network, which reaches this port of the host's loopback.")
    ] = None,
    forward: Annotated[
        Many, _value("HOSTPORT:GUESTPORT", "Let the host's loopback reach the machine.")
    ] = None,
    trust: TrustOption = None,
    capture: Annotated[Path | None, _value("FILE", "Keep the network's frames, as pcap.")] = None,
    native: Annotated[bool, typer.Option("--native", help="Leave the hypervisor out.")] = False,
    timeout: Annotated[float | None, _value("SECONDS", "Wall time from power-on.")] = None,
    setting: Annotated[Many, _value("KEY=VALUE", "A line of underwatch.conf. Repeatable.")] = None,
    console: Annotated[Path | None, _value("FILE", "Keep the guest's console.")] = None,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Show no progress, and of events only alerts.")
    ] = False,
) -> None:
    """Boot an emulated machine, run a command in it, and stop.

    The output and exit status are the command's: 124 after --timeout, 125 if the machine failed.
    Without a command the machine stays up until `underwatch stop`, Ctrl-C or its own power-off.
    """
    if command and boot_disk:
        raise UnderwatchError("only the default guest takes a command: drop it, or --boot-disk")
    options = {
        name: value
        for name, value in context.params.items()
        if name not in ("command", "quiet") and value is not None
    }
    terminal = Console(stderr=True)
    view, steps = LiveView(terminal), StepDisplay(terminal)
    machine = Machine(
        **options,
        restart=not command,
        on_event=lambda event: view.show(event) if "severity" in event or not quiet else None,
        on_notice=view.notice,
        progress=None if quiet else steps.show,
    )

    def show_head() -> None:
        if machine.head and not quiet:
            view.notice(head_notice(machine.head))

    with ExitStack() as afterwards:
        afterwards.callback(show_head)
        afterwards.enter_context(closing(steps))
        afterwards.enter_context(machine)
        steps.close()
        if not command:
            with suppress(KeyboardInterrupt, SystemExit):  # That is the way to end it.
                view.notice(Notice("link", "the machine is up; Ctrl-C stops it"))
                machine.wait()
            return
        status = _relay(machine, command)
    raise typer.Exit(status)


def exec(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="What to run as root in the guest.")
    ],
    timeout: Annotated[float | None, _value("SECONDS", "Kill it after this wall time.")] = None,
    socket: SocketOption = None,
) -> None:
    """Run a command in an emulated machine that is up. Its background jobs live on.

    The output and exit status are the command's: 124 after --timeout, 125 if the machine failed.
    """
    if timeout is not None and not timeout > 0:
        raise UnderwatchError(f"--timeout is {timeout}: give seconds above 0")
    with connect(socket) as guest:
        raise typer.Exit(_relay(guest, command, timeout))


def stop(socket: SocketOption = None) -> None:
    """Power an emulated machine off, and wait until its log is complete."""
    with connect(socket) as guest:
        guest.stop()


def _relay(guest: Machine | Connection, command: list[str], timeout: float | None = None) -> int:
    stdout, stderr = (partial(_write, stream.fileno()) for stream in (sys.stdout, sys.stderr))
    return guest.exec(command, timeout=timeout, stdout=stdout, stderr=stderr).status


def _write(descriptor: int, data: bytes) -> None:
    """Unbuffered, so that a reader who has stalled cannot hold up our exit."""
    while data:
        select.select([], [descriptor], [])
        data = data[os.write(descriptor, data) :]
