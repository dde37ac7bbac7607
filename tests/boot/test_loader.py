"""The loader starts the hypervisor, or says why not and does as it was told."""

import hashlib
import re
from typing import NamedTuple

import pytest

from tests.boot.efi_guest import PROGRAM, guest_machine, results_in, run_guest
from underwatch import MachineError
from underwatch.paths import data_file

SETTINGS = "next = \\program.efi\nnext_options = greet\nport = com2\npool = 4\n"


class Obstacle(NamedTuple):
    message: str
    options: dict
    settings: str = SETTINGS


OBSTACLES = {
    "no VT-x": Obstacle("this CPU has no VT-x: use", {"cpu_model": "p4_prescott_celeron_336"}),
    "locked off": Obstacle("VT-x is locked off: enable", {"efi_before": PROGRAM}),
    "no EPT": Obstacle("has no EPT: use", {"cpu_model": "core2_penryn_t9600"}),
    "no memory": Obstacle(
        r"there is no room for a pool of 1000 MiB in 5\d\d MiB of RAM: lower `pool`",
        {},
        SETTINGS.replace("pool = 4", "pool = 1000"),
    ),
    "no UART": Obstacle("there is no 16550 UART at port 0x2F8: enable", {"link_uart": False}),
    "bad setting": Obstacle(
        r'underwatch\.conf line 5, "lossles = yes": unknown key', {}, SETTINGS + "lossles = yes\n"
    ),
    "no next loader": Obstacle(
        r"cannot load \\missing\.efi \(Not Found\): correct `next`",
        {},
        SETTINGS.replace("program", "missing"),
    ),
}
# `make test` tries each obstacle with one of the two outcomes.
QUICKLY_HALTED = {"locked off", "no UART", "bad setting", "no next loader"}


def cases(quick):
    return [pytest.param(n, marks=[] if n in quick else pytest.mark.full) for n in OBSTACLES]


def machine_with(name, on_failure):
    obstacle = OBSTACLES[name]
    settings = f"{obstacle.settings}on_failure = {on_failure}\n".encode()
    return guest_machine(raw_settings=settings, strict_msrs=False, **obstacle.options)


def assert_said(machine, name, outcome):
    for text in [machine.console] + ([] if name == "no UART" else [machine.link_text]):
        error = rf"underwatch: error: .*{OBSTACLES[name].message}"
        assert re.search(rf"{error}(?s:.*)underwatch: {outcome}", text), text[-1000:]
    assert machine.events == []


@pytest.mark.parametrize("name", cases(QUICKLY_HALTED))
def test_a_refusal_is_explained_and_the_machine_halts(name):
    machine = machine_with(name, "halt")
    with pytest.raises(MachineError, match=OBSTACLES[name].message):
        machine.start()
    assert_said(machine, name, "halted")
    assert results_in(machine.console) == {}


@pytest.mark.parametrize("name", cases(OBSTACLES.keys() - QUICKLY_HALTED))
def test_a_refusal_is_explained_and_the_machine_boots_unwatched(name):
    with machine_with(name, "boot") as machine:
        machine.wait()
    assert_said(machine, name, "booting unwatched")
    if name == "no next loader":
        assert "platform: program returned Not Found" in machine.console
    else:
        assert results_in(machine.console) == {"cpuid.names-underwatch": "no", "end": "yes"}


def test_settings_saved_by_notepad_boot_and_both_files_are_hashed():
    text = SETTINGS.replace("next = \\", "NEXT = /") + "Machine = front-desk # Café\n"
    settings = ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le")
    run = run_guest(raw_settings=settings)
    boot = run.events[0]
    assert run["cpuid.names-underwatch"] == "yes"
    assert (boot.type, boot.machine, boot.cpus, boot.pool) == ("boot", "front-desk", 2, 4 << 20)
    assert boot.settings_hash == hashlib.sha256(settings).hexdigest()
    assert boot.image_hash == hashlib.sha256(data_file("underwatch.efi").read_bytes()).hexdigest()
    assert f"underwatch: version {boot.version}, watching 2 CPUs" in run.link_text
