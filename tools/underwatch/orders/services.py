"""The services by name, what each needs, and the checks of the options that choose them."""

import importlib
import os
from collections.abc import Iterable, Sequence

from underwatch.errors import UnderwatchError
from underwatch.orders.errors import OrderError
from underwatch.paths import AnyPath

# With whether each starts as on.
SERVICES = {
    "processes": True,
    "probes": False,
    "names": False,
    "hidden": False,
    "disk": False,
    "cache": False,
    "scheduler": False,
    "checkpoints": False,
    "integrity": False,
    "compartments": False,
    "trust": False,
}
NEEDS = {
    "names": ("processes", "probes"),
    "hidden": ("processes",),
    "disk": ("processes",),
    "scheduler": ("processes",),
    "integrity": ("probes",),
    "compartments": ("processes", "probes"),
    "trust": ("processes", "probes"),
}
HOOKED = ("integrity", "compartments")  # Each works by a lasting set of probes, of its own name.
DEFAULT_MAX_ARGUMENTS = 4096
MAX_ARGUMENTS = 6144

Names = str | Iterable[str]
Files = AnyPath | Sequence[AnyPath]


def split_names(given: Names) -> list[str]:
    lists = [given] if isinstance(given, str) else given
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]


def choose_services(enable: Names, disable: Names) -> dict[str, bool]:
    """Checks --enable and --disable, and says for each service that they touch if it is on."""
    on, off = split_names(enable), split_names(disable)
    check_known(on + off, SERVICES)
    for name in on:
        if name in off:
            raise UnderwatchError(f"{name} is both enabled and disabled: drop one")
        for needed in set(NEEDS.get(name, ())) & set(off):
            raise UnderwatchError(f"{name} needs {needed}, which is disabled: drop one")
    on += [needed for name in on for needed in NEEDS.get(name, ())]
    return {name: name in on for name in SERVICES if name in on + off}


def list_files(given: Files) -> list[AnyPath]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def check_max_arguments(size: int) -> int:
    if not isinstance(size, int) or not 0 <= size <= MAX_ARGUMENTS:
        raise UnderwatchError(f"--max-arguments is {size!r}: give 0 to {MAX_ARGUMENTS}")
    return size


def check_known(names: Iterable[str], known: Iterable[str]) -> None:
    for name in names:
        if name not in known:
            message = f"there is no service {name!r}: choose from {', '.join(known)}"
            raise OrderError(message, "bad_value")


def __getattr__(name: str) -> object:
    """Programs may import these three from here too."""
    homes = {"Services": "services", "KERNEL_PATIENCE": "services", "choose_policy": "enforcer"}
    if name in homes:
        return getattr(importlib.import_module(f"underwatch.owner.{homes[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
