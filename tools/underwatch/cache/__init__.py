"""What the events of the `cache` service say of a guest's memory. See docs/disk.md."""

from underwatch.cache.placement import HitRatio, simulate_cache
from underwatch.cache.working_set import WorkingSet, estimate_working_set

__all__ = ["HitRatio", "WorkingSet", "estimate_working_set", "simulate_cache"]
