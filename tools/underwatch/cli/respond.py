"""`underwatch kill`, `freeze` and `thaw`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from underwatch.cli.common import JsonOption, KernelOption, SocketOption, print_json
from underwatch.cli.progress import steps_on_terminal
from underwatch.sockets import connect
from underwatch.text import printable

if TYPE_CHECKING:
    from underwatch.respond import Response

SpaceOption = Annotated[
    int | None, typer.Option(metavar="N", help="The process in this address space of `ps`.")
]
PidOption = Annotated[int | None, typer.Option(metavar="N", help="This process, hidden or not.")]
TimeoutOption = Annotated[
    float, typer.Option(metavar="SECONDS", help="How long the guest may run without obeying.")
]


def _command(action: str, done: str, summary: str) -> Callable[..., None]:
    def command(
        space: SpaceOption = None,
        pid: PidOption = None,
        timeout: TimeoutOption = 30.0,
        vmlinuz: KernelOption = None,
        socket: SocketOption = None,
        as_json: JsonOption = False,
    ) -> None:
        with connect(socket) as guest, steps_on_terminal() as progress:
            response = getattr(guest, action)(
                space=space, pid=pid, timeout=timeout, vmlinuz=vmlinuz, progress=progress
            )
        if as_json:
            print_json(asdict(response))
        else:
            _show(response, done)

    command.__name__, command.__doc__ = action, summary
    return command


def _show(response: "Response", done: str) -> None:
    evidence = "says the guest's kernel"
    if response.confirmed_by == "hypervisor":
        evidence = f"and space {response.space} has ended"
    for process in response.processes:
        kind = "hidden process" if process.hidden else "process"
        print(f"{kind} {process.pid} ({printable(process.name)}) {done}, {evidence}")


kill = _command("kill", "was killed", "Have the guest's kernel end a process, with SIGKILL.")
freeze = _command("freeze", "is frozen", "Have the guest's kernel stop a process, with SIGSTOP.")
thaw = _command("thaw", "runs again", "Let a frozen process run again, with SIGCONT.")
