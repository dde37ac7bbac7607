"""The machine that the boot tests run on, which pytest's --emulator and --controller choose."""

from underwatch.emulator import parts
from underwatch.emulator.hardware import Controller
from underwatch.emulator.options import Options, Plan

# Tests name Bochs' models. The default has 4-level paging, and the other 5-level.
QEMU_MODELS = {None: "max,la57=off", "corei7_skylake_x": "max,la57=off", "sapphire_rapids": "max"}

chosen = {}
"""Keywords of `Machine`. It is filled before any test module is imported."""


def adapted_options(**options):
    """A test that names an emulator gets just what it asks for."""
    if "emulator" in options or not is_qemu():
        return Options(**options)
    model = options.get("cpu_model")
    arguments = options.get("append", "")
    is_linux = not (options.get("efi_program") or options.get("boot_disk"))
    if is_linux and model != "sapphire_rapids" and "pti=" not in arguments:
        options["append"] = f"pti=on {arguments}"  # Linux does so by itself on Bochs' default.
    return Options(**chosen | options | {"cpu_model": QEMU_MODELS.get(model, model)})


def is_qemu():
    return chosen.get("emulator") == "qemu"


def controller():
    return Plan(Options(**chosen)).controller


def device(disk, partition=None):
    """The guest's name for a disk, counted from 0, or for a partition of it."""
    return controller().device(disk, partition)


def disk_number(disk):
    """As the events have it. On IDE the second place is the CD's."""
    return disk + 1 if disk and controller() == Controller.IDE else disk


def stock_kernel(version):
    """The one that a machine boots for this version."""
    return parts.kernel(Plan(Options(**chosen, kernel=version)).kernel, print)
