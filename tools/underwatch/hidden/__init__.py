"""Finds hidden processes in the evidence of the `hidden` service. See docs/hidden.md."""

from underwatch.hidden.analyst import find_hidden
from underwatch.hidden.lists import Report, read_reports

__all__ = ["Report", "find_hidden", "read_reports"]
