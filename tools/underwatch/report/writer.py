"""From logs to the file."""

from underwatch.errors import UnderwatchError
from underwatch.log.event import NoticeHandler, warn
from underwatch.log.reading import LogPath, LogPaths, log_files
from underwatch.log.selection import Selection, When
from underwatch.outputs import new_file
from underwatch.report import limits
from underwatch.report.content import gather
from underwatch.report.document import document
from underwatch.report.notices import Notices, short_names
from underwatch.report.source import Row, Source
from underwatch.report.texts import named
from underwatch.tables import open_tables
from underwatch.version import __version__


def write_report(
    paths: LogPaths,
    target: LogPath,
    *,
    since: When | None = None,
    until: When | None = None,
    force: bool = False,
    on_notice: NoticeHandler | None = None,
) -> None:
    """Writes the report of one log, or of several as one set.

    `since`, `until` and `on_notice` are as for `read_log`.
    """
    logs = log_files(paths)
    Selection(None, since, until)  # Refuses a bad time before the long work.
    names = short_names(logs)
    notices = Notices(names, on_notice or warn)
    with new_file(target, force=force, inputs=logs) as partial:
        with open_tables(logs, on_notice=notices.hear) as db:
            content = _gathered(Source(db), since, until)
        content |= {
            "version": __version__,
            "logs": {
                "total": len(names),
                "rows": [named(name) for name in names.values()][: limits.NOTICES],
            },
            "since": None if since is None else named(since),
            "until": None if until is None else named(until),
            "notices": notices.summary(),
        }
        partial.write_text(document(content), "utf-8", newline="\n")


def _gathered(source: Source, since: When | None, until: When | None) -> Row:
    import duckdb

    try:
        return gather(source, since, until)
    except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
        cause = str(error).partition("\n")[0]
        raise UnderwatchError(
            f"cannot sum up the events ({cause}): make room in TMPDIR, or name fewer logs"
        ) from None
