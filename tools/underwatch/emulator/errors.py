"""Programs may import these from here too."""

from underwatch.errors import MachineError, MachineTimeoutError

__all__ = ["MachineError", "MachineTimeoutError"]
