"""How an order can go wrong."""

from underwatch.errors import UnderwatchError


class LinkError(UnderwatchError):
    """The hypervisor, or the program that owns its link, cannot be reached."""


class LapsedError(LinkError):
    """A pause or a probe ended without its owner's word, so what relied on it is void."""


class OrderError(UnderwatchError):
    """An order was refused. `outcome` is one of those in docs/orders.md."""

    def __init__(self, message: str, outcome: str) -> None:
        super().__init__(message)
        self.outcome = outcome


class NotPresentError(OrderError):
    """Memory is not mapped, or is not the guest's RAM. `address` is the first such, if known."""

    def __init__(self, outcome: str = "not_present", address: int | None = None) -> None:
        place = "part of the range" if address is None else f"{address:#x}"
        if outcome == "not_ram":
            problem = "is not the guest's RAM: `underwatch status` lists the ranges that are"
        else:
            problem = "is not present (unmapped, swapped out or never touched): check the address"
        super().__init__(f"{place} {problem}", outcome)
        self.address = address


_REASONS = {
    "unknown_order": "the hypervisor is too old for it: upgrade underwatch.efi",
    "bad_value": "a value is out of range: check it",
    "service_off": "its service is off: run `underwatch enable {service}`",
    "no_memory": "the hypervisor's pool or one of its tables is full: remove probes, or raise pool",
    "refused": "the memory is guarded: choose another address",
    "not_paused": "the guest is running: pause it first",
    "not_started": "the guest has not started that CPU: choose another",
    "in_use": "another service needs it: disable that one first",
    "unsupported": "the CPU lacks a feature that it needs: use another machine",
}


def refusal(order: str, outcome: str, service: str = "") -> OrderError:
    if outcome in ("not_present", "not_ram"):
        return NotPresentError(outcome)
    reason = _REASONS.get(outcome, "of an outcome that is new to this release: upgrade underwatch")
    if (order, outcome) == ("inflate", "refused"):
        reason = "the settings forbid it: set `inflation = yes`, and boot again"
    return OrderError(f"`{order}` was refused because {reason.format(service=service)}", outcome)
