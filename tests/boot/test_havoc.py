"""A kernel that does things at random neither stops the hypervisor nor changes it."""

import pytest
from elftools.elf.elffile import ELFFile

from tests.boot.checkpoints.emulator import Ram
from tests.boot.efi_guest import guest_machine, results_in
from tests.boot.guest import BUILD, of_type

LAST_ROUND = b"\xff" * 8


def fixed_part():
    """The image's code, and the size of that with its constants."""
    with (BUILD / "hypervisor.elf").open("rb") as file:
        code, _, variables = ELFFile(file).iter_segments("PT_LOAD")
        return code.data(), variables["p_vaddr"]


def seeded(seed, rounds, emulator, marks=()):
    return pytest.param(seed, rounds, emulator, marks=marks, id=f"{emulator}-{seed}")


@pytest.mark.parametrize(
    ("seed", "rounds", "emulator"),
    [
        seeded(1, 6, "bochs"),
        *(seeded(seed, 15, "bochs", pytest.mark.full) for seed in (2, 3)),
        *(seeded(seed, 3, "qemu", pytest.mark.full) for seed in (4, 5)),
    ],
)
def test_the_hypervisor_outlasts_a_hostile_kernel_unchanged(tmp_path, seed, rounds, emulator):
    (disk := tmp_path / "disk").write_bytes(bytes(1 << 20))
    options = {"emulator": emulator, "strict_msrs": emulator == "bochs", "disk": disk, "pool": 16}
    with guest_machine(f"patient havoc:{seed}", enable="hidden,disk,cache", **options) as machine:
        machine.wait_for_console(r"havoc.rounds \w+\s")
        places, (code, size) = results_in(machine.console), fixed_part()
        ram = Ram(machine, disk, landmark=places["havoc.code"])
        base = int(machine.wait_for("boot").reserved_base, 16)
        before = ram.read(base, size)
        assert before.startswith(code)
        for done in range(1, rounds + 1):
            machine.physical.write(places["havoc.rounds"], done.to_bytes(8, "little"))
            machine.wait_for_console(rf"havoc.done 0x0*{done:X}\s|crash .*\n")
            assert results_in(machine.console).get("crash") is None
            with machine.paused():
                assert machine.registers(0)["rip"] != 0
            assert ram.read(base, size) == before
        machine.physical.write(places["havoc.rounds"], LAST_ROUND)
        assert machine.wait() == "power-off"
    assert of_type(machine.events, "panic") == []
    kinds = {alert.kind for alert in of_type(machine.events, "alert")}
    assert kinds >= {"hypervisor-memory", "device-overlap", "reporter-nonsense"}
