"""What the commands for a running machine share."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from underwatch.log import Notice
from underwatch.text import printable

SocketOption = Annotated[
    Path | None,
    typer.Option(
        "--socket",
        metavar="PATH",
        help="The machine's socket. Default: UNDERWATCH_SOCKET, else the only running machine.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
KernelOption = Annotated[
    Path | None,
    typer.Option("--kernel", metavar="FILE", help="The guest's vmlinuz, as a short cut."),
]

# Of the commands that own a link.
ServedSocketOption = Annotated[
    Path | None,
    typer.Option("--socket", metavar="PATH", help="Serve other commands on this Unix socket."),
]
EnableOption = Annotated[
    list[str] | None, typer.Option(metavar="A,B", help="Services to turn on, such as names.")
]
TrustOption = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="FILE", help="Only this program or manifest gets the network. Repeatable."
    ),
]
PolicyOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Guards, probes, sandboxes and integrity rules, in TOML."),
]
TraceOption = Annotated[
    list[str] | None, typer.Option(metavar="files,net", help="Show what programs touch.")
]
InflationOption = Annotated[
    bool,
    typer.Option(help="Whether processes may be made to spin, to identify a hidden one."),
]
MaxArgumentsOption = Annotated[
    int, typer.Option(metavar="BYTES", help="How much of an exec's arguments names reports.")
]
OnAlertOption = Annotated[
    str | None,
    typer.Option(metavar="COMMAND", help="Run this for each alert, with it as JSON on its input."),
]
SyslogOption = Annotated[
    str | None,
    typer.Option(
        metavar="WHERE", help="Send alerts and heads to local, udp://HOST:PORT or tcp://HOST:PORT."
    ),
]
WebhookOption = Annotated[
    str | None,
    typer.Option(metavar="URL", envvar="UNDERWATCH_WEBHOOK", help="POST alerts and heads here."),
]
AlertRateOption = Annotated[
    int, typer.Option(metavar="N", help="Page at most this many alerts of each kind a minute.")
]
HeadFileOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", readable=False, help="Append the heads of the log's hash chain to this."
    ),
]
HeadIntervalOption = Annotated[
    float, typer.Option(metavar="SECONDS", help="How often to send or append the head.")
]


def head_notice(head: str) -> Notice:
    return Notice("link", f"the log's head is {head}")


def say(text: str) -> None:
    print(f"underwatch: {printable(text)}", file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}")


def print_json(value: object) -> None:
    """On one line and in ASCII alone, so that no guest text can steer a terminal."""
    print(json.dumps(value, ensure_ascii=True), flush=True)
