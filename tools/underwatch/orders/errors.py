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
    "no_checkpoint": "no such checkpoint is open, or it is not the newest: see `underwatch status`",
    "too_deep": "eight checkpoints are open: commit one first",
    "not_quiet": "the guest stays in an interrupt or a disk command: try again, or roll back",
    "bus_master": "a device could write memory unseen: pass --switch-off",
    "impasse": "the guest waits for a rollback or a commit: `underwatch status` says why",
    "disk_error": "a disk failed, or has no such sector: check the disk",
}

# Where the general words would mislead.
_OWN_REASONS = {
    ("inflate", "refused"): "the settings forbid it: set `inflation = yes`, and boot again",
    (
        "service",
        "in_use",
    ): "another service, a guard, a checkpoint or a scratch partition needs it: "
    "disable or end that first (`trust`, once armed, lasts until the next boot)",
    ("decide", "unsupported"): "only a probe in the kernel's code can call: move the call to one",
    ("checkpoint", "in_use"): "a dump has an image of the guest open: let it finish",
    ("fault_stack", "unsupported"): "the hypervisor has no network card: set `network`",
    ("checkpoint", "no_memory"): "the pool is full: commit, or raise pool",
    ("rollback", "impasse"): "a failed commit has changed the disks: commit again",
    ("rollback", "not_started"): "a CPU that the guest stopped does not start: try again",
    ("commit", "disk_error"): "a disk failed: mend it, and commit again",
}


def refusal(order: str, outcome: str, service: str = "") -> OrderError:
    if outcome in ("not_present", "not_ram"):
        return NotPresentError(outcome)
    reason = _REASONS.get(outcome, "of an outcome that is new to this release: upgrade underwatch")
    reason = _OWN_REASONS.get((order, outcome), reason)
    return OrderError(f"`{order}` was refused because {reason.format(service=service)}", outcome)
