"""The base of every error that the user can act on, and those that all layers share."""


class UnderwatchError(Exception):
    """Its message is one line that names the cause and the remedy."""


class MachineError(UnderwatchError):
    """The emulator, the hypervisor or the guest's kernel failed, or ended too early."""

    exit_status = 125


class MachineTimeoutError(MachineError):
    """The time given to the machine, or to one wait, ran out."""

    exit_status = 124
