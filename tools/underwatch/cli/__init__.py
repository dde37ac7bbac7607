"""The `underwatch` command. Each subcommand is a thin call of the Python API."""

import os
import signal
import sys
from typing import Annotated, NoReturn

import typer

from underwatch.cli import (
    analysis,
    cache,
    checkpoints,
    control,
    dump,
    gdbserver,
    hidden,
    install,
    memory,
    mount,
    probe,
    profile,
    ps,
    report,
    respond,
    top,
    trust,
    verify,
    windows,
)
from underwatch.cli.attach import attach
from underwatch.cli.common import say
from underwatch.cli.events import events
from underwatch.cli.run import exec, run, stop
from underwatch.cli.setup import setup
from underwatch.errors import UnderwatchError
from underwatch.version import __version__

_SIGNALLED = 128  # a shell's status for death by a signal, less the signal's number

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
_COMMANDS = (
    *(run, setup, attach, events, exec, stop),
    *(install.install, install.uninstall, install.image, install.sign, windows.check_windows),
    *(control.status, ps.ps, top.top, hidden.hidden, hidden.reported),
    *(control.enable, control.disable, control.pause, control.resume, control.regs),
    *(memory.read, memory.write, memory.search, memory.hash),
    *(dump.dump, profile.profile, mount.mount, gdbserver.gdbserver),
    *(checkpoints.checkpoint, checkpoints.rollback, checkpoints.commit, checkpoints.diff),
    *(probe.probe, probe.guard, trust.trust),
    *(report.report, analysis.query, analysis.export, analysis.bundle, verify.verify),
    *(cache.working_set, cache.cache_sim),
    *(respond.kill, respond.freeze, respond.thaw),
)
for _command in _COMMANDS:
    # The options after a guest's command are that command's.
    app.command(context_settings={"allow_interspersed_args": _command not in (run, exec)})(_command)


@app.callback(invoke_without_command=True)
def _top(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Watch an operating system from below."""
    if version or context.invoked_subcommand is None:
        print(f"underwatch {__version__}" if version else context.get_help())
        raise typer.Exit


def main() -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            # By way of an exception, so that logs are closed and emulators stopped.
            signal.signal(number, lambda number, _: sys.exit(_SIGNALLED + number))
    try:
        _dispatch()
    except typer.Exit as done:
        sys.exit(done.exit_code)
    except KeyboardInterrupt:
        _fail("interrupted", _SIGNALLED + signal.SIGINT)
    except BrokenPipeError:
        # As with `| head`: the reader has what it wants.
        _discard_output()
        sys.exit(_SIGNALLED + signal.SIGPIPE)
    except UnderwatchError as error:
        _fail(str(error), getattr(error, "exit_status", 1))
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "underwatch")
        _fail(f"{error.format_message().rstrip('.')}: see `{command} --help`", error.exit_code)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}", 1)
    sys.exit(0)


def _dispatch() -> None:
    command = typer.main.get_command(app)
    with command.make_context("underwatch", sys.argv[1:]) as context:
        command.invoke(context)
    sys.stdout.flush()


def _fail(message: str, status: int) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:
        _discard_output()
    say(" ".join(message.splitlines()))
    sys.exit(status)


def _discard_output() -> None:
    """Keeps Python from failing again on what is left to flush at its exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
