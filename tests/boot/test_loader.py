"""The loader starts the hypervisor, or says why not and does as it was told."""

import hashlib
import re
from typing import NamedTuple

import pytest

from tests.boot.efi_guest import PROGRAM, TIMEOUT, guest_machine, results_in, run_guest
from tests.boot.guest import sh
from underwatch import Machine, MachineError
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


@pytest.mark.parametrize(
    "memory", [2560, *(pytest.param(n, marks=pytest.mark.full) for n in (128, 1473, 1536))]
)
def test_the_default_pool_leaves_the_guest_its_memory_and_all_of_it_below_4_gib(memory):
    with guest_machine("endless-loops", cpus=1, memory=memory, pool=None) as machine:
        ram = machine.memory_map()
    assert sum(map(len, ram)) >> 20 == pytest.approx(memory, abs=6)
    assert ram[-1].stop <= 1 << 32


@pytest.mark.full
def test_an_unwatched_guest_gets_the_annexes_back():
    """They fit, but the rest of the pool then does not."""
    setting = {"pool": 240, "on_failure": "boot"}
    with Machine(memory=256, pool=4, setting=setting, timeout=TIMEOUT) as machine:
        assert "of free memory in one piece below 4 GiB: lower `pool`" in machine.link_text
        assert int(sh(machine, "grep MemTotal /proc/meminfo").split()[1]) > 200 << 10
