"""Programs may import these from here too."""

from underwatch.owner.client import Client, LocalGuest

__all__ = ["Client", "LocalGuest"]
