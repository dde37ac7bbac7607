"""Which programs get a row when there is no room for all, and who started each."""

import json
from collections.abc import Iterable

from underwatch.report.alerts import ALERTS
from underwatch.report.findings import SUSPECTS
from underwatch.report.programs import PRESENT
from underwatch.report.source import ASKED, HERE, Row, Source

_GENERATIONS = 64

# Each gives spaces, the most notable first.
_NOTABLE = (
    f"""select space from report_programs where {PRESENT}
    order by coalesce(died, $stop) - coalesce(born, $start) desc""",
    f"select space from report_programs where {PRESENT} order by cpu_time desc nulls last",
    f"select space from disk_io where {HERE} group by space order by sum(sectors) desc",
    f"""select min(space) from process_exec where {HERE}
    group by hash(exe, argv[1]) order by count(*), 1""",
)


def _holder(asking: str) -> str:
    """For each `key` of `asking`, the program that had its `pid` at its `position`.

    Pids are used again, after a rollback at once, so that program must still have been alive.
    """
    return f"""select key, arg_max(holder.space, holder.position) as space
        from ({asking}) asker join report_programs holder on holder.pid = asker.pid
            and holder.position < asker.position
            and coalesce(holder.fell, $final) >= asker.position
        group by key"""


class Choice:
    def __init__(self, boot: Source, limit: int) -> None:
        self._boot, self._limit = boot, limit
        self.total: int = boot.value(f"select count(*) from report_programs where {PRESENT}")
        self.programs: dict[int, Row] = {}
        """By space, each with the space of its `parent`, if that is known."""
        self.suspects = {row["space"]: row for row in self._find_suspects()}
        self.accused = self._find_accused()

        self._add_with_ancestors([*self.suspects, *self.accused])
        if self.total <= limit:
            everyone = f"select space from report_programs where {PRESENT}"
            self._add_with_ancestors(self._spaces(everyone))
        else:
            room = (limit - len(self.programs)) // (len(_NOTABLE) + 1)
            self._add_with_ancestors(
                [space for sql in _NOTABLE for space in self._spaces(f"{sql} limit {room}")]
            )

    def _spaces(self, sql: str) -> list[int]:
        return next(iter(self._boot.columns(sql).values()), [])

    def _find_suspects(self) -> list[Row]:
        return self._boot.rows(
            f"""select space, min(position) as position, max(pid) as pid, max(ppid) as ppid,
                max(uid) as uid, max(name) as name, max(exe) as exe
            from {SUSPECTS} where {HERE} and space is not null
            group by space order by position limit {self._limit // 4}"""
        )

    def _find_accused(self) -> set[int]:
        """Each kind of alert has its turn, and in it each pid."""
        alerts = f"""select position as key, position, pid from (
            select *, row_number() over (partition by kind, pid order by position) as again from (
                select kind, try_cast(fields ->> 'pid' as bigint) as pid, min(position) as position
                from {ALERTS} where {HERE} group by kind, pid, floor(time * 100))
            where pid is not null)
            order by row_number() over (partition by kind order by again, position)
            limit {self._limit // 4}"""
        return set(self._spaces(f"select space from ({_holder(alerts)})"))

    def _add_with_ancestors(self, spaces: Iterable[int]) -> None:
        for _ in range(_GENERATIONS):
            wanted = [space for space in dict.fromkeys(spaces) if space not in self.programs]
            wanted = wanted[: self._limit - len(self.programs)]
            if not wanted:
                return
            rows = self._load(wanted)
            self.programs |= {row["space"]: row for row in rows}
            spaces = [row["parent"] for row in rows if row["parent"] is not None]

    def _load(self, spaces: list[int]) -> list[Row]:
        """A program that took the place of another in the same process counts as its child."""
        return self._boot.rows(
            f"""with own as materialized (from report_programs where space in {ASKED}),
            parents as ({_holder("select space as key, position, ppid as pid from own")}),
            undone as (
                select distinct space from own join report_undone
                    on coalesce(exec, position) > after and coalesce(exec, position) < before)
            select own.space, own.fork, own.position, own.exec, own.pid, own.ppid, own.born,
                own.died, own.cpu_time, coalesce(earlier.space, parents.space) as parent,
                earlier.space is not null as replaces, undone.space is not null as undone,
                own.position <= $last and coalesce(own.fell, $final) >= $first as is_present
            from own left join parents on key = own.space
            left join undone on undone.space = own.space
            left join report_programs earlier on earlier.space = own.previous
                and earlier.pid = own.pid and earlier.position < own.position""",
            asked=json.dumps(spaces),
        )
