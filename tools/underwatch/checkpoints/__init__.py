"""Checkpoints of the guest, and what has changed since one."""
