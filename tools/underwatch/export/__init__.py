"""Logs in the formats of other tools. See docs/exports.md."""

from underwatch.export.formats import FORMATS, export_log

__all__ = ["FORMATS", "export_log"]
