"""Programs may import this from here too."""

from underwatch.owner.enforcer import Enforcer

__all__ = ["Enforcer"]
