"""`underwatch attach`: watch and record a real machine."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from underwatch import attachment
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
    SyslogOption,
    TraceOption,
    TrustOption,
    WebhookOption,
    head_notice,
)
from underwatch.cli.events import json_line
from underwatch.cli.live import LiveView
from underwatch.log import Event, Notice
from underwatch.log.recorder import DEFAULT_HEAD_INTERVAL
from underwatch.log.secure_port import SCHEME
from underwatch.orders.services import DEFAULT_MAX_ARGUMENTS
from underwatch.owner.recording import DEFAULT_BAUD, DEFAULT_SILENCE
from underwatch.paging.pager import DEFAULT_ALERT_RATE


def attach(
    port: Annotated[
        str,
        typer.Argument(
            metavar="PORT",
            help="A device such as /dev/ttyUSB0, a pyserial URL, or tls://HOST[:PORT]?key=FILE.",
        ),
    ],
    baud: Annotated[
        int, typer.Option(metavar="N", help="The speed set in underwatch.conf.")
    ] = DEFAULT_BAUD,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Record here; a log is continued.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file instead.")] = False,
    silence: Annotated[
        float, typer.Option(metavar="SECONDS", help="Alert after this long without a heartbeat.")
    ] = DEFAULT_SILENCE,
    socket: ServedSocketOption = None,
    enable: EnableOption = None,
    disable: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Services to turn off.")
    ] = None,
    kernel: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The machine's vmlinuz, which spares the link its symbols."
        ),
    ] = None,
    max_arguments: MaxArgumentsOption = DEFAULT_MAX_ARGUMENTS,
    lease: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="How long a pause outlives the cable. Default: 5."),
    ] = None,
    inflation: InflationOption = True,
    policy: PolicyOption = None,
    trace: TraceOption = None,
    trust: TrustOption = None,
    rotate: Annotated[
        str | None,
        typer.Option(metavar="SIZE|AGE", help="Begin a new file at 100M, after 1d, or 100M,1d."),
    ] = None,
    keep: Annotated[
        int | None, typer.Option(metavar="N", help="Delete all but this many full files.")
    ] = None,
    on_alert: OnAlertOption = None,
    syslog: SyslogOption = None,
    webhook: WebhookOption = None,
    alert_rate: AlertRateOption = DEFAULT_ALERT_RATE,
    head_file: HeadFileOption = None,
    head_interval: HeadIntervalOption = DEFAULT_HEAD_INTERVAL,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Of the events, show only alerts.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every event as JSON on standard output.")
    ] = False,
) -> None:
    """Watch and record a real machine, until interrupted."""
    view = LiveView()

    def show(events: Iterable[Event]) -> None:
        for event in events:
            if quiet and "severity" not in event:
                continue
            if as_json:
                print(json_line(event), end="", flush=True)
            else:
                view.show(event)

    machine = attachment.attach(
        port,
        baud=baud,
        log=log,
        force=force,
        silence=silence,
        socket=socket,
        enable=enable or (),
        disable=disable or (),
        kernel=kernel,
        max_arguments=max_arguments,
        lease=lease,
        inflation=inflation,
        policy=policy,
        trace=trace or (),
        trust=trust or (),
        rotate=rotate,
        keep=keep,
        on_alert=on_alert,
        syslog=syslog,
        webhook=webhook,
        alert_rate=alert_rate,
        head_file=head_file,
        head_interval=head_interval,
        on_notice=view.notice,
    )
    # A signal is the only way to end a recording, so it is no failure.
    with machine, contextlib.suppress(KeyboardInterrupt, SystemExit):
        speed = "" if port.lower().startswith(SCHEME) else f" at {baud} baud"
        view.notice(Notice("link", f"listening on {port}{speed}; Ctrl-C stops"))
        show(machine)
    show(machine)
    if machine.head:
        view.notice(head_notice(machine.head))
