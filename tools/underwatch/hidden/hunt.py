"""Programs may import this from here too."""

from underwatch.owner.hunt import Hunt

__all__ = ["Hunt"]
