"""Programs may import these from here too."""

from underwatch.owner.recording import DEFAULT_BAUD, DEFAULT_SILENCE, Recording

__all__ = ["DEFAULT_BAUD", "DEFAULT_SILENCE", "Recording"]
