"""RAM and disks as they were at a checkpoint."""

from typing import TYPE_CHECKING, Any

from underwatch.errors import UnderwatchError
from underwatch.memory import Memory
from underwatch.orders.table import Fields

if TYPE_CHECKING:
    from underwatch.guest import Guest

NOW = 0  # In place of a checkpoint's number.


def kept_ram(guest: "Guest", number: int) -> Memory:
    return _view(guest, {"number": number, "on_disk": False, "device": 0})


def kept_disk(guest: "Guest", number: int, device: int) -> Memory:
    return _view(guest, {"number": number, "on_disk": True, "device": device})


def _view(guest: "Guest", source: Fields) -> Memory:
    def order(name: str, root: int = 0, levels: int = 0, **fields: Any) -> Fields:
        if name == "memory_map":
            return guest.order(name)
        if name not in ("read", "hash"):
            raise UnderwatchError(f"a checkpoint allows no `{name}`: read or hash it instead")
        return guest.order(f"{name}_kept", **source, **fields)

    return Memory(order, lambda: guest.info.baud, 0, 0)
