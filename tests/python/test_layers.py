"""The log and the orders lie under the rest of the package, and what moved is still found."""

import ast
import importlib
from pathlib import Path

import pytest

import underwatch

PACKAGE = Path(underwatch.__file__).parent
BASE = {"errors", "outputs", "paths", "text", "units", "version"}

# By where a release had them.
MOVED = {
    "emulator.errors": "MachineError MachineTimeoutError",
    "emulator.agent": "Capture CommandError Result pack_arguments",
    "emulator.gpt": "Extent Partition write_table",
    "emulator.host": "ToolError find program require run",
    "hidden.hunt": "Hunt",
    "interop.extras": "require",
    "interop.variables": "Variable room variables",
    "policy.section": "PolicyError Section read_text read_toml",
    "probes.errors": "suggest",
    "log.link": "DEFAULT_BAUD DEFAULT_SILENCE Recording",
    "orders.client": "Client LocalGuest",
    "orders.enforcer": "Enforcer",
    "orders.owner": "Owner",
    "orders.pace": "seconds_for",
    "orders.services": "KERNEL_PATIENCE Services choose_policy",
}
FORWARDERS = {"log.__init__", "log.link", "orders.client", "orders.enforcer", "orders.owner"}


def parts_used_by(part):
    return {
        node.module.split(".")[1]
        for path in (PACKAGE / part).glob("*.py")
        if f"{part}.{path.stem}" not in FORWARDERS
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("underwatch.")
    }


def test_the_log_needs_no_other_part():
    assert parts_used_by("log") - BASE == {"log"}


def test_the_orders_need_only_the_log():
    assert parts_used_by("orders") - BASE == {"log", "orders"}


@pytest.mark.parametrize(
    ("part", "above"),
    [
        *((part, "interop") for part in ("cache", "export", "linux", "probes", "tables")),
        ("installing", "emulator"),
        ("sockets", "emulator"),
        ("trust", "policy"),
    ],
)
def test_a_part_does_not_reach_into_one_above_it(part, above):
    assert above not in parts_used_by(part)


@pytest.mark.parametrize("module", MOVED)
def test_a_released_name_can_be_imported_from_its_old_place(module):
    found = importlib.import_module(f"underwatch.{module}")
    assert [name for name in MOVED[module].split() if not hasattr(found, name)] == []
