"""Kills, freezes and thaws a guest's process, by way of its kernel."""

from underwatch.respond.actions import Action, Response, respond
from underwatch.respond.patience import NotObeyedError, PausedError

__all__ = ["Action", "NotObeyedError", "PausedError", "Response", "respond"]
