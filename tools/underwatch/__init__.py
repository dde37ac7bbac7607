"""Underwatch: watch an operating system from below."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from underwatch.attachment import Attachment, attach
    from underwatch.bundle import make_bundle, verify_bundle
    from underwatch.cache import estimate_working_set, simulate_cache
    from underwatch.checkpoints import Checkpoint
    from underwatch.commands import CommandError, Result
    from underwatch.errors import MachineError, MachineTimeoutError, UnderwatchError
    from underwatch.export import export_log
    from underwatch.guest import Guest
    from underwatch.hidden import find_hidden, read_reports
    from underwatch.installing import (
        InstallPlan,
        install,
        make_image,
        plan_image,
        plan_install,
        plan_uninstall,
        sign,
        uninstall,
    )
    from underwatch.installing.windows import check_windows
    from underwatch.log import Event, Notice, read_log
    from underwatch.log.verification import Verification, verify_log
    from underwatch.machine import Machine
    from underwatch.memory import Memory
    from underwatch.orders.errors import LapsedError, LinkError, NotPresentError, OrderError
    from underwatch.policy import PolicyError
    from underwatch.probes import Hit, ProbeError, Probes
    from underwatch.report import write_report
    from underwatch.sockets import Connection, connect
    from underwatch.tables import open_tables, query

__all__ = [
    "Attachment",
    "Checkpoint",
    "CommandError",
    "Connection",
    "Event",
    "Guest",
    "Hit",
    "InstallPlan",
    "LapsedError",
    "LinkError",
    "Machine",
    "MachineError",
    "MachineTimeoutError",
    "Memory",
    "NotPresentError",
    "Notice",
    "OrderError",
    "PolicyError",
    "ProbeError",
    "Probes",
    "Result",
    "UnderwatchError",
    "Verification",
    "attach",
    "check_windows",
    "connect",
    "estimate_working_set",
    "export_log",
    "find_hidden",
    "install",
    "make_bundle",
    "make_image",
    "open_tables",
    "plan_image",
    "plan_install",
    "plan_uninstall",
    "query",
    "read_log",
    "read_reports",
    "sign",
    "simulate_cache",
    "uninstall",
    "verify_bundle",
    "verify_log",
    "write_report",
]

# Imported on first use: the build runs `underwatch.sources` before any dependency is installed.
_HOMES = (
    "errors",
    "orders.errors",
    "log",
    "commands",
    "guest",
    "hidden",
    "cache",
    "checkpoints",
    "sockets",
    "machine",
    "probes",
    "policy",
    "tables",
    "export",
    "log.verification",
    "report",
    "bundle",
    "installing",
    "installing.windows",
)


def __getattr__(name: str) -> object:
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
