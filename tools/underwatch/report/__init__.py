"""One HTML file that tells what happened on a machine. See docs/report.md."""

from underwatch.report.writer import write_report

__all__ = ["write_report"]
