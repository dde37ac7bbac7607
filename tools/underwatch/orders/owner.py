"""Programs may import this from here too."""

from underwatch.owner.owner import Owner

__all__ = ["Owner"]
