"""Probes in a guest's kernel, with filters and verdicts in the hypervisor: see docs/probes.md."""

from underwatch.probes.errors import ProbeError
from underwatch.probes.hit import Hit
from underwatch.probes.probes import Counts, Probe, Probes, lift
from underwatch.probes.tables import Table

__all__ = ["Counts", "Hit", "Probe", "ProbeError", "Probes", "Table", "lift"]
