"""Checkpoints of the whole machine: see docs/checkpoints.md."""

from underwatch.checkpoints.checkpoint import Checkpoint, Outcome, State
from underwatch.checkpoints.diff import Diff

__all__ = ["Checkpoint", "Diff", "Outcome", "State"]
