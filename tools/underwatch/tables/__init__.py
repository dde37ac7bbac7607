"""Logs as tables, for SQL and Parquet. See docs/queries.md."""

from underwatch.tables.sql import Answer, answer, open_tables, query

__all__ = ["Answer", "answer", "open_tables", "query"]
