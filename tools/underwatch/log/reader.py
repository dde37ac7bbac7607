"""Reads logs and bare captures of the port."""

from collections.abc import Iterable, Iterator

from underwatch.log import following
from underwatch.log.event import Event, NoticeHandler, warn
from underwatch.log.processes import of_process
from underwatch.log.reading import LogPath, LogPaths, Reading, log_files, recordings
from underwatch.log.selection import Selection, When

__all__ = ["LogPath", "read_log"]

_BLOCK_SIZE = 64 * 1024


def read_log(
    paths: LogPaths,
    types: str | Iterable[str] | None = None,
    since: When | None = None,
    until: When | None = None,
    *,
    pid: int | None = None,
    name: str | None = None,
    space: int | None = None,
    follow: bool = False,
    on_notice: NoticeHandler | None = None,
) -> Iterator[Event]:
    """The events of one log or several, in order, read as they are asked for.

    `types` are names, globs or prefixes such as `process`. `since` and `until` are inclusive, in
    seconds since boot or as dates. `pid`, `name` and `space` choose a process. With `follow` it
    waits for more. Damage goes to `on_notice`, or else gives a `LogWarning`.
    """
    selection, notify = Selection(types, since, until), on_notice or warn
    sets = recordings(log_files(paths))
    if follow:
        events = following.follow(sets, notify, _BLOCK_SIZE)
    else:
        batches = (batch for files in sets for batch in Reading(notify).batches(files, _BLOCK_SIZE))
        events = (event for batch in batches for event in batch)
    if (pid, name, space) != (None, None, None):
        events = of_process(events, pid, name, space)
    return (event for event in events if selection.admits(event))
